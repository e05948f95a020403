//! WAL summaries, which PostgreSQL 17 and later write when `summarize_wal` is on.
//!
//! They are read from `pg_wal/summaries` and not through SQL, which would make the server build a row for every
//! block. The layout follows `common/blkreftable.c`.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};

use crc_fast::{CrcAlgorithm, Digest};

use super::files::Relation;
use crate::postgres::lsn::{Lsn, Timeline, WalRange};
use crate::postgres::{u16_at, u32_at};

const MAGIC: u32 = 0x652b_137b;
const ENTRY_BYTES: usize = 24;
const MAIN_FORK: u32 = 0;
const BLOCKS_PER_CHUNK: u32 = 1 << 16;
/// A chunk with this many 16-bit words is a bitmap. A smaller one lists offsets.
const BITMAP_WORDS: usize = 4096;

/// The WAL that a file in `pg_wal/summaries` covers.
pub fn range_of(name: &str) -> Option<WalRange> {
    let digits = name.strip_suffix(".summary").filter(|digits| digits.len() == 40 && digits.is_ascii())?;
    let lsn = |digits| u64::from_str_radix(digits, 16).ok().map(Lsn);
    let timeline = Timeline(u32::from_str_radix(&digits[..8], 16).ok()?);
    Some(WalRange { timeline, start: lsn(&digits[8..24])?, end: lsn(&digits[24..])? })
}

struct Touched {
    /// The relation was once this short, so nothing from here on is as it was.
    limit: u32,
    /// A bit for each block, by chunk, so that a block number that is merely claimed costs little memory.
    chunks: BTreeMap<u64, Vec<u64>>,
}

/// What some summaries say of main forks. The other forks are not logged in full, and are always read.
#[derive(Default)]
pub struct Changes(HashMap<Relation, Touched>);

fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

impl Changes {
    /// Adds one summary. After an error the whole is of no use.
    pub fn add(&mut self, mut summary: impl Read) -> io::Result<()> {
        let mut crc = Digest::new(CrcAlgorithm::Crc32Iscsi);
        let mut read = |len: usize| {
            let mut bytes = vec![0; len];
            summary.read_exact(&mut bytes).inspect(|()| crc.update(&bytes)).map(|()| bytes)
        };
        if u32_at(&read(4)?, 0) != MAGIC {
            return Err(malformed("it has an unknown format"));
        }
        while let Some(entry) = Some(read(ENTRY_BYTES)?).filter(|entry| *entry != [0; ENTRY_BYTES]) {
            let [tablespace, database, number, fork, limit, chunks] = std::array::from_fn(|n| u32_at(&entry, 4 * n));
            if chunks > BLOCKS_PER_CHUNK {
                return Err(malformed("it claims too many chunks"));
            }
            let mut touched = (fork == MAIN_FORK).then(|| self.touch(Relation { tablespace, database, number }, limit));
            let sizes = read(2 * chunks as usize)?;
            for chunk in 0..chunks {
                let words = read(2 * usize::from(u16_at(&sizes, 2 * chunk as usize)))?;
                touched.iter_mut().for_each(|touched| touched.add_chunk(chunk, &words));
            }
        }
        let mut stated = [0; 4];
        summary.read_exact(&mut stated)?;
        if u32_at(&stated, 0) == crc.finalize() as u32 { Ok(()) } else { Err(malformed("it fails its CRC")) }
    }

    fn touch(&mut self, relation: Relation, limit: u32) -> &mut Touched {
        let touched = self.0.entry(relation).or_insert(Touched { limit, chunks: BTreeMap::new() });
        touched.limit = touched.limit.min(limit);
        touched
    }

    /// Tells for each block of a main fork whether the summarized WAL left it alone.
    pub fn untouched(&self, relation: Relation) -> impl Fn(u64) -> bool + '_ {
        // Relation 0 stands for a database that was created, moved or dropped.
        let is_replaced = self.0.contains_key(&Relation { number: 0, ..relation });
        let touched = self.0.get(&relation);
        move |block| !is_replaced && touched.is_none_or(|touched| !touched.contains(block))
    }
}

impl Touched {
    fn add_chunk(&mut self, chunk: u32, bytes: &[u8]) {
        let mut insert = |offset: usize| {
            let bits = self.chunks.entry(chunk.into()).or_default();
            bits.resize(bits.len().max(offset / 64 + 1), 0);
            bits[offset / 64] |= 1 << (offset % 64);
        };
        let words = bytes.as_chunks().0.iter().copied().map(u16::from_ne_bytes);
        if words.len() != BITMAP_WORDS {
            return words.for_each(|offset| insert(offset.into()));
        }
        for (at, word) in words.enumerate() {
            (0..16).filter(|bit| word >> bit & 1 == 1).for_each(|bit| insert(16 * at + bit));
        }
    }

    fn contains(&self, block: u64) -> bool {
        let (chunk, offset) = (block / u64::from(BLOCKS_PER_CHUNK), block % u64::from(BLOCKS_PER_CHUNK));
        let word = self.chunks.get(&chunk).and_then(|bits| bits.get(offset as usize / 64));
        block >= self.limit.into() || word.is_some_and(|word| word >> (offset % 64) & 1 == 1)
    }
}
