//! Changes to bytes and to JSON, which favour the edges of integers. A seed chooses them, or a fuzzer's input does.

use serde_json::{Value, json};
use twox_hash::XxHash3_64;

const TEXTS: [&str; 12] = [
    "",
    "..",
    "/",
    "a/../../b",
    "é\u{0}\n",
    "0/0",
    "0/1",
    "7FFFFFFF/FFFFFFF8",
    "FFFFFFFF/FFFFFFFF",
    "9999-12-30T00:00:00Z",
    "-009999-01-03T00:00:00Z",
    "files",
];

/// Random changes soon leave nothing that a parser accepts. Those that coverage has chosen can build on each other.
const MAX_SEEDED_CHANGES: usize = 3;
#[cfg(feature = "fuzz-targets")]
const MAX_SCRIPTED_CHANGES: usize = 16;

pub struct Mutator {
    /// The numbers that decide the first choices. The seed decides the rest.
    script: std::vec::IntoIter<u64>,
    seed: u64,
    max_changes: usize,
}

impl Mutator {
    pub fn new(seed: u64) -> Self {
        Self { script: Vec::new().into_iter(), seed, max_changes: MAX_SEEDED_CHANGES }
    }

    /// Each eight bytes of `input` decide one choice.
    #[cfg(feature = "fuzz-targets")]
    pub fn scripted(input: &[u8]) -> Self {
        let (words, _) = input.as_chunks();
        let script: Vec<u64> = words.iter().copied().map(u64::from_le_bytes).collect();
        Self { script: script.into_iter(), seed: 0, max_changes: MAX_SCRIPTED_CHANGES }
    }

    fn next(&mut self) -> u64 {
        self.seed = XxHash3_64::oneshot(&self.seed.to_le_bytes());
        self.script.next().unwrap_or(self.seed)
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.next() as usize % end.max(1)
    }

    pub fn pick<'a, T>(&mut self, all: &'a [T]) -> &'a T {
        &all[self.below(all.len())]
    }

    fn number(&mut self, near: u64) -> u64 {
        let base = [0, near, near, 1 << self.below(64), 1 << 32, self.next()];
        self.pick(&base).wrapping_add_signed(*self.pick(&[0, 0, -1, 1, -8, 8, 8192]))
    }

    pub fn bytes(&mut self, sample: &[u8]) -> Vec<u8> {
        let mut bytes = sample.to_vec();
        for _ in 0..=self.below(self.max_changes) {
            // Headers come first.
            let span = *self.pick(&[64, 512, usize::MAX]);
            let at = self.below(bytes.len().min(span));
            let end = bytes.len().min(at + *self.pick(&[1, 2, 4, 4, 8, 8, 40]));
            match self.below(10) {
                _ if bytes.is_empty() => bytes.push(self.next() as u8),
                0 => bytes.truncate(at),
                1 => drop(bytes.drain(at..end)),
                2 => {
                    let to = self.below(bytes.len());
                    let part = bytes[at..end].to_vec();
                    bytes.splice(to..to, part);
                }
                3 | 4 => bytes[at] ^= 1 << self.below(8),
                5 => bytes[at] = *self.pick(b"\0\n\t /.-09Ff$\"'\\{=#\xff"),
                _ => {
                    let place = &mut bytes[at..end.min(at + 8)];
                    let old = place.iter().rev().fold(0, |old, byte| old << 8 | u64::from(*byte));
                    place.copy_from_slice(&self.number(old).to_le_bytes()[..place.len()]);
                }
            }
        }
        bytes
    }

    pub fn text(&mut self, sample: &str) -> String {
        String::from_utf8_lossy(&self.bytes(sample.as_bytes())).into_owned()
    }

    pub fn json(&mut self, sample: &Value) -> Value {
        let mut value = sample.clone();
        let mut pointers = Vec::new();
        collect_pointers(sample, String::new(), &mut pointers);
        for _ in 0..=self.below(self.max_changes) {
            let Some(place) = value.pointer_mut(self.pick(&pointers).as_str()) else { continue };
            match place {
                _ if self.below(12) == 0 => *place = Value::Null,
                Value::Bool(flag) => *flag = !*flag,
                Value::Number(old) => *place = json!(self.number(old.as_u64().unwrap_or(0))),
                Value::String(old) if self.below(2) == 0 => *old = self.text(old),
                Value::Array(items) if self.below(2) == 0 => items.truncate(self.below(items.len())),
                Value::Array(items) => {
                    items.reverse();
                    items.extend_from_within(..self.below(items.len() + 1));
                }
                Value::Object(_) => {}
                _ => *place = json!(self.pick(&TEXTS)),
            }
        }
        value
    }
}

fn collect_pointers(value: &Value, pointer: String, all: &mut Vec<String>) {
    let children: Vec<_> = match value {
        Value::Array(items) => items.iter().enumerate().map(|(at, item)| (at.to_string(), item)).collect(),
        Value::Object(fields) => fields.iter().map(|(name, field)| (name.replace('/', "~1"), field)).collect(),
        _ => Vec::new(),
    };
    children.into_iter().for_each(|(name, child)| collect_pointers(child, format!("{pointer}/{name}"), all));
    all.push(pointer);
}
