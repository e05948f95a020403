//! Storing one plane, which is the same byte of many words.
//!
//! A plane is stored as its values or as the differences between them, less their minimum, in as few bits as they need.
//! The loops are written for the compiler to vectorise, and are inlined into the callers that are chosen by CPU.

use bytes::Buf;

/// This bit of a plane's first byte says that it holds differences. The other bits give the width.
const HOLDS_DIFFERENCES: u8 = 0x80;
/// This is added to each difference, so that small ones lie together whatever their sign.
const DIFFERENCE_BIAS: u8 = 0x80;
const WIDTHS: [u8; 5] = [0, 1, 2, 4, 8];

/// How a list of bytes would be packed.
#[derive(Clone, Copy)]
struct Packing {
    minimum: u8,
    /// The bits for each byte.
    width: u8,
}

impl Packing {
    #[inline(always)]
    fn of(values: &[u8]) -> Self {
        let minimum = values.iter().copied().fold(u8::MAX, u8::min);
        let maximum = values.iter().copied().fold(0, u8::max);
        let needed_bits = u8::BITS - maximum.saturating_sub(minimum).leading_zeros();
        let width = if needed_bits == 0 { 0 } else { needed_bits.next_power_of_two() as u8 };
        Self { minimum, width }
    }

    /// Guesses the compressed size. Compression makes a run of equal bytes nearly free.
    #[inline(always)]
    fn cost(self, values: &[u8]) -> usize {
        (values.len() * usize::from(self.width)).min(count_changes(values) * 16)
    }

    /// Appends `values`, and uses them as room to work in.
    #[inline(always)]
    fn append(self, mut values: &mut [u8], out: &mut Vec<u8>) {
        out.push(self.minimum);
        if self.width == 0 {
            return;
        }
        for value in values.iter_mut() {
            *value = value.wrapping_sub(self.minimum);
        }
        let mut width = self.width;
        while width < 8 {
            let (first_half, second_half) = values.split_at_mut(values.len().div_ceil(2));
            for (first, second) in first_half.iter_mut().zip(second_half) {
                *first |= second.wrapping_shl(width.into());
            }
            values = first_half;
            width *= 2;
        }
        out.extend_from_slice(values);
    }

    /// Fills `values` from the front of `input`.
    #[inline(always)]
    fn take(width: u8, input: &mut &[u8], values: &mut [u8]) -> Option<()> {
        let minimum = input.try_get_u8().ok()?;
        if width == 0 {
            values.fill(minimum);
            return Some(());
        }
        let count = values.len();
        let length_at = |present_width: u8| count.div_ceil(usize::from(present_width / width));
        input.try_copy_to_slice(&mut values[..length_at(8)]).ok()?;
        for half_width in [4, 2, 1].into_iter().take_while(|half_width| *half_width >= width) {
            let (first_half, second_half) = values[..length_at(half_width)].split_at_mut(length_at(half_width * 2));
            for (first, second) in first_half.iter().zip(second_half) {
                *second = first.wrapping_shr(half_width.into());
            }
            for first in first_half {
                *first &= (1 << half_width) - 1;
            }
        }
        for value in values {
            *value = value.wrapping_add(minimum);
        }
        Some(())
    }
}

/// Counts the bytes that differ from the one before.
#[inline(always)]
fn count_changes(values: &[u8]) -> usize {
    // A block's count fits in a byte, so that a vector can count as many as it holds.
    const BLOCK_BYTES: usize = 128;
    let later_values = values.get(1..).unwrap_or_default();
    let mut changes = 0;
    for (block, later_block) in values.chunks(BLOCK_BYTES).zip(later_values.chunks(BLOCK_BYTES)) {
        let changed = block.iter().zip(later_block).map(|(value, later)| u8::from(value != later));
        changes += usize::from(changed.fold(0, u8::wrapping_add));
    }
    changes
}

/// Appends a plane in which every byte is `value`.
pub fn encode_constant(value: u8, out: &mut Vec<u8>) {
    out.extend_from_slice(&[0, value]);
}

/// Appends a plane of at least one value. It uses both `values` and `differences` as room to work in.
#[inline(always)]
pub fn encode(values: &mut [u8], differences: &mut Vec<u8>, out: &mut Vec<u8>) {
    differences.resize(values.len() - 1, 0);
    for ((difference, earlier), later) in differences.iter_mut().zip(&*values).zip(&values[1..]) {
        *difference = later.wrapping_sub(*earlier).wrapping_add(DIFFERENCE_BIAS);
    }
    let of_values = Packing::of(values);
    let of_differences = Packing::of(differences);
    if of_differences.cost(differences) < of_values.cost(values) {
        out.extend_from_slice(&[HOLDS_DIFFERENCES | of_differences.width, values[0]]);
        of_differences.append(differences, out);
    } else {
        out.push(of_values.width);
        of_values.append(values, out);
    }
}

/// Takes a plane off the front of `input` if all its bytes are the same, and returns that byte.
pub fn take_constant(input: &mut &[u8]) -> Option<u8> {
    let [0, value, rest @ ..] = *input else { return None };
    *input = rest;
    Some(*value)
}

/// Takes a plane of at least one value off the front of `input`. Returns `None` if it is malformed.
#[inline(always)]
pub fn decode(input: &mut &[u8], values: &mut [u8]) -> Option<()> {
    let mode = input.try_get_u8().ok()?;
    let width = WIDTHS.into_iter().find(|width| *width == mode & !HOLDS_DIFFERENCES)?;
    if mode & HOLDS_DIFFERENCES == 0 {
        return Packing::take(width, input, values);
    }
    let mut previous = input.try_get_u8().ok()?;
    values[0] = previous;
    Packing::take(width, input, &mut values[1..])?;
    for value in &mut values[1..] {
        previous = previous.wrapping_add(value.wrapping_sub(DIFFERENCE_BIAS));
        *value = previous;
    }
    Some(())
}
