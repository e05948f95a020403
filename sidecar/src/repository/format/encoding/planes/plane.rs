//! Storing one plane, which is the same byte of many words.
//!
//! A plane is stored as its values or as the differences between them, less their minimum, in as few bits as they need.
//! The loops are written for the compiler to vectorise, and are inlined into the callers that are chosen by CPU.

use bytes::Buf;

/// This bit of a plane's first byte says that it holds differences. The other bits give the width.
const HOLDS_DIFFERENCES: u8 = 0x80;
/// This is added to each difference, so that small ones lie together whatever their sign.
const DIFFERENCE_BIAS: u8 = 0x80;
/// Only these widths divide a byte. Any other is stored as the parts of these widths that add up to it.
const PART_WIDTHS: [u8; 4] = [8, 4, 2, 1];
/// A byte that differs from the one before is guessed to cost this much after compression.
const BITS_PER_CHANGE: usize = 10;

/// How a list of bytes would be packed.
#[derive(Clone, Copy)]
struct Packing {
    minimum: u8,
    /// The bits for each byte.
    width: u8,
    /// A guess at the compressed size. Compression makes a run of equal bytes nearly free.
    cost_bits: usize,
}

impl Packing {
    #[inline(always)]
    fn of(values: &[u8]) -> Self {
        let minimum = values.iter().copied().fold(u8::MAX, u8::min);
        let maximum = values.iter().copied().fold(0, u8::max);
        let needed_bits = (u8::BITS - maximum.saturating_sub(minimum).leading_zeros()) as u8;
        let changes = count_changes(values);
        // Each part would repeat every change, which costs more than a spare bit does where there are few.
        let is_mostly_runs = needed_bits > 0 && 2 * changes < values.len();
        let width = if is_mostly_runs { needed_bits.next_power_of_two() } else { needed_bits };
        let cost_bits = (values.len() * usize::from(width)).min(changes * BITS_PER_CHANGE);
        Self { minimum, width, cost_bits }
    }

    /// Appends `values`, the lowest part of each first.
    #[inline(always)]
    fn append(self, values: &[u8], out: &mut Vec<u8>) {
        out.push(self.minimum);
        let mut shift = 0;
        for part_width in PART_WIDTHS.into_iter().filter(|part_width| self.width & part_width != 0) {
            let mask = u8::MAX >> (8 - part_width);
            let start = out.len();
            out.extend(values.iter().map(|value| value.wrapping_sub(self.minimum).wrapping_shr(shift) & mask));
            let folded_len = fold(&mut out[start..], part_width);
            out.truncate(start + folded_len);
            shift += u32::from(part_width);
        }
    }

    /// Fills `values` from the front of `input`. It uses `part` as room to work in.
    #[inline(always)]
    fn take(width: u8, input: &mut &[u8], values: &mut [u8], part: &mut Vec<u8>) -> Option<()> {
        values.fill(input.try_get_u8().ok()?);
        part.resize(values.len(), 0);
        let mut shift = 0;
        for part_width in PART_WIDTHS.into_iter().filter(|part_width| width & part_width != 0) {
            take_and_unfold(input, part, part_width)?;
            for (value, bits) in values.iter_mut().zip(&*part) {
                *value = value.wrapping_add(bits.wrapping_shl(shift));
            }
            shift += u32::from(part_width);
        }
        Some(())
    }
}

/// Packs values of `width` bits into the start of their own slice, and returns how many bytes they then take.
#[inline(always)]
fn fold(mut values: &mut [u8], mut width: u8) -> usize {
    while width < 8 {
        let (first_half, second_half) = values.split_at_mut(values.len().div_ceil(2));
        for (first, second) in first_half.iter_mut().zip(second_half) {
            *first |= second.wrapping_shl(width.into());
        }
        values = first_half;
        width *= 2;
    }
    values.len()
}

/// Takes what [`fold`] has made of `values` off the front of `input`, and fills them in.
#[inline(always)]
fn take_and_unfold(input: &mut &[u8], values: &mut [u8], width: u8) -> Option<()> {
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
    Some(())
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

/// Appends a plane of at least one value. It uses `differences` as room to work in.
#[inline(always)]
pub fn encode(values: &[u8], differences: &mut Vec<u8>, out: &mut Vec<u8>) {
    differences.resize(values.len() - 1, 0);
    for ((difference, earlier), later) in differences.iter_mut().zip(values).zip(&values[1..]) {
        *difference = later.wrapping_sub(*earlier).wrapping_add(DIFFERENCE_BIAS);
    }
    let of_values = Packing::of(values);
    let of_differences = Packing::of(differences);
    if of_differences.cost_bits < of_values.cost_bits {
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

/// Takes a plane of at least one value off the front of `input`. Returns `None` if it is malformed. It uses `part` as
/// room to work in.
#[inline(always)]
pub fn decode(input: &mut &[u8], values: &mut [u8], part: &mut Vec<u8>) -> Option<()> {
    let mode = input.try_get_u8().ok()?;
    let width = mode & !HOLDS_DIFFERENCES;
    if width > 8 {
        return None;
    }
    if mode & HOLDS_DIFFERENCES == 0 {
        return Packing::take(width, input, values, part);
    }
    let mut previous = input.try_get_u8().ok()?;
    values[0] = previous;
    Packing::take(width, input, &mut values[1..], part)?;
    for value in &mut values[1..] {
        previous = previous.wrapping_add(value.wrapping_sub(DIFFERENCE_BIAS));
        *value = previous;
    }
    Some(())
}
