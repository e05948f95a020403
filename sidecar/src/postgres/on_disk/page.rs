//! Data pages: their header (`storage/bufpage.h`) and checksum (`storage/checksum_impl.h`).
//!
//! Every function takes one whole page. The checksum reads it as rows of 32 words, and keeps a hash for each column,
//! which is called a lane.

use multiversion::multiversion;

use super::fields::{u16_at, u32_at};
use crate::postgres::lsn::Lsn;

// These are offsets in `PageHeaderData`.
const LSN_HIGH_AT: usize = 0;
const LSN_LOW_AT: usize = 4;
const CHECKSUM_AT: usize = 8;
/// `pd_upper` is the end of the page's free space, and is 0 only in a page that was never initialised.
const UPPER_AT: usize = 14;

/// PostgreSQL calls this `N_SUMS`.
const LANES: usize = 32;
const ROW_BYTES: usize = LANES * size_of::<u32>();
const FNV_PRIME: u32 = 16_777_619;
/// PostgreSQL calls these `checksumBaseOffsets`.
#[rustfmt::skip]
const LANE_SEEDS: [u32; LANES] = [
    0x5B1F36E9, 0xB8525960, 0x02AB50AA, 0x1DE66D2A, 0x79FF467A, 0x9BB9F8A3, 0x217E7CD2, 0x83E13D2C,
    0xF8D4474F, 0xE39EB970, 0x42C6AE16, 0x993216FA, 0x7B093B5D, 0x98DAFF3C, 0xF718902A, 0x0B1C9CDB,
    0xE58F764B, 0x187636BC, 0x5D7B3BB1, 0xE73DE7DE, 0x92BEC979, 0xCCA6C0B2, 0x304A0979, 0x85AA43D4,
    0x783125BB, 0x6CA8EAA2, 0xE407EAC6, 0x4B5CFC3E, 0x9FBF8C76, 0x15CA20BE, 0xF2CA9FD3, 0x959BD756,
];

/// Returns the position in WAL of the page's last change.
pub fn lsn(page: &[u8]) -> Lsn {
    Lsn::from_halves(u32_at(page, LSN_HIGH_AT), u32_at(page, LSN_LOW_AT))
}

/// Whether the page was allocated but never written. Such a page is all zeros, and has no checksum.
pub fn is_new(page: &[u8]) -> bool {
    // Unlike `all`, a fold has no early exit, so the compiler vectorises it.
    u16_at(page, UPPER_AT) == 0 && page.iter().fold(0, |bits_seen, byte| bits_seen | byte) == 0
}

/// Whether the page is new or matches its checksum. `block` counts from the start of the relation, not of the file.
pub fn is_intact(page: &[u8], block: u32) -> bool {
    is_new(page) || checksum(page, block) == u16_at(page, CHECKSUM_AT)
}

/// Computes what `pg_checksum_page` does.
///
/// The lanes are independent, so the compiler vectorises this for each target; arm64 always has NEON.
#[multiversion(targets("x86_64+avx2", "x86_64+sse4.1"))]
fn checksum(page: &[u8], block: u32) -> u16 {
    let (rows, _) = page.as_chunks::<ROW_BYTES>();
    // The checksum's own field counts as zeros.
    let mut first_row = rows[0];
    first_row[CHECKSUM_AT..][..size_of::<u16>()].fill(0);

    let mut lanes = LANE_SEEDS;
    mix_row(&mut lanes, &first_row);
    for row in &rows[1..] {
        mix_row(&mut lanes, row);
    }
    // Two more rounds spread the bits of the last row.
    mix_row(&mut lanes, &[0; ROW_BYTES]);
    mix_row(&mut lanes, &[0; ROW_BYTES]);

    // The block number is mixed in so that a page in the wrong place fails, and the result is never 0.
    let folded = lanes.iter().fold(block, |folded, lane| folded ^ lane);
    (folded % 65535 + 1) as u16
}

/// Does `CHECKSUM_COMP` for every lane. It must be inlined to get the instructions of its caller's target.
#[inline(always)]
fn mix_row(lanes: &mut [u32; LANES], row: &[u8; ROW_BYTES]) {
    let (words, _) = row.as_chunks();
    for (lane, word) in lanes.iter_mut().zip(words) {
        let mixed = *lane ^ u32::from_ne_bytes(*word);
        *lane = mixed.wrapping_mul(FNV_PRIME) ^ (mixed >> 17);
    }
}
