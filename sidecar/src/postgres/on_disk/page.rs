//! Data pages: their header (`storage/bufpage.h`) and checksum (`storage/checksum_impl.h`).

use multiversion::multiversion;

use crate::postgres::lsn::Lsn;
use crate::postgres::{u16_at, u32_at};

const CHECKSUM_AT: usize = 8;
const UPPER_AT: usize = 14;
const LANES: usize = 32;
const ROW_BYTES: usize = LANES * 4;
const FNV_PRIME: u32 = 16_777_619;
#[rustfmt::skip]
const LANE_SEEDS: [u32; LANES] = [
    0x5B1F36E9, 0xB8525960, 0x02AB50AA, 0x1DE66D2A, 0x79FF467A, 0x9BB9F8A3, 0x217E7CD2, 0x83E13D2C,
    0xF8D4474F, 0xE39EB970, 0x42C6AE16, 0x993216FA, 0x7B093B5D, 0x98DAFF3C, 0xF718902A, 0x0B1C9CDB,
    0xE58F764B, 0x187636BC, 0x5D7B3BB1, 0xE73DE7DE, 0x92BEC979, 0xCCA6C0B2, 0x304A0979, 0x85AA43D4,
    0x783125BB, 0x6CA8EAA2, 0xE407EAC6, 0x4B5CFC3E, 0x9FBF8C76, 0x15CA20BE, 0xF2CA9FD3, 0x959BD756,
];

pub fn lsn(page: &[u8]) -> Lsn {
    Lsn(u64::from(u32_at(page, 0)) << 32 | u64::from(u32_at(page, 4)))
}

/// Allocated but never written. Such a page has no checksum.
pub fn is_new(page: &[u8]) -> bool {
    u16_at(page, UPPER_AT) == 0 && page.iter().fold(0, |any, byte| any | byte) == 0
}

/// `block` counts from the start of the relation, not of the file.
pub fn is_intact(page: &[u8], block: u32) -> bool {
    is_new(page) || checksum(page, block) == u16_at(page, CHECKSUM_AT)
}

/// The lanes are independent, so the compiler vectorises this for each target; arm64 always has NEON.
#[multiversion(targets("x86_64+avx2", "x86_64+sse4.1"))]
fn checksum(page: &[u8], block: u32) -> u16 {
    let (rows, _) = page.as_chunks::<ROW_BYTES>();
    let mut first = rows[0];
    first[CHECKSUM_AT..][..2].fill(0);
    let mut lanes = LANE_SEEDS;
    mix(&mut lanes, &first);
    for row in &rows[1..] {
        mix(&mut lanes, row);
    }
    mix(&mut lanes, &[0; ROW_BYTES]);
    mix(&mut lanes, &[0; ROW_BYTES]);
    (lanes.iter().fold(block, |folded, lane| folded ^ lane) % 65535 + 1) as u16
}

#[inline(always)]
fn mix(lanes: &mut [u32; LANES], row: &[u8; ROW_BYTES]) {
    for (lane, word) in lanes.iter_mut().zip(row.as_chunks().0) {
        let mixed = *lane ^ u32::from_ne_bytes(*word);
        *lane = mixed.wrapping_mul(FNV_PRIME) ^ (mixed >> 17);
    }
}
