//! Storing a column, which is a list of 64-bit words, as eight planes. The first plane holds the lowest byte of each word.
//!
//! The compiler vectorises both functions for each target, and the CPU decides which runs. arm64 always has NEON.

use multiversion::multiversion;

use super::plane;

/// Room to work in, which is kept so that no frame needs an allocation.
#[derive(Default)]
pub struct PlaneScratch {
    values: Vec<u8>,
    /// This holds the values' differences while a plane is encoded, and some of their bits while it is decoded.
    derived: Vec<u8>,
}

/// Appends the planes of `words`. A column without words takes no bytes.
#[multiversion(targets("x86_64+avx2"))]
pub fn encode(words: &[u64], scratch: &mut PlaneScratch, out: &mut Vec<u8>) {
    let Some(&first_word) = words.first() else { return };
    let varying_bits = words.iter().fold(0, |bits, word| bits | (word ^ first_word));
    scratch.values.resize(words.len(), 0);
    for shift in (0..u64::BITS).step_by(8) {
        if (varying_bits >> shift) as u8 == 0 {
            plane::encode_constant((first_word >> shift) as u8, out);
            continue;
        }
        for (value, word) in scratch.values.iter_mut().zip(words) {
            *value = word.wrapping_shr(shift) as u8;
        }
        plane::encode(&scratch.values, &mut scratch.derived, out);
    }
}

/// Fills `words` from the front of `input`. Returns `None` if that is malformed.
#[multiversion(targets("x86_64+avx2"))]
pub fn decode(input: &mut &[u8], scratch: &mut PlaneScratch, words: &mut [u64]) -> Option<()> {
    if words.is_empty() {
        return Some(());
    }
    words.fill(0);
    scratch.values.resize(words.len(), 0);
    let mut constant_bits = 0;
    for shift in (0..u64::BITS).step_by(8) {
        if let Some(value) = plane::take_constant(input) {
            constant_bits |= u64::from(value) << shift;
            continue;
        }
        plane::decode(input, &mut scratch.values, &mut scratch.derived)?;
        for (word, value) in words.iter_mut().zip(&scratch.values) {
            *word |= u64::from(*value).wrapping_shl(shift);
        }
    }
    for word in words {
        *word |= constant_bits;
    }
    Some(())
}
