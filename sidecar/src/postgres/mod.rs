//! What tiptoe knows of PostgreSQL: its files, its WAL, and talking to the server.

pub mod client;
pub mod lsn;
pub mod on_disk;

use std::ops::RangeInclusive;

use crate::reporting::error::{Failure, Reason, Result};

const MAJOR_VERSIONS: RangeInclusive<u32> = 14..=18;

pub fn check_version(major: u32) -> Result<()> {
    if MAJOR_VERSIONS.contains(&major) {
        return Ok(());
    }
    let hint = format!("this release of tiptoe backs up {} to {}", MAJOR_VERSIONS.start(), MAJOR_VERSIONS.end());
    Err(Failure::new(Reason::DatabaseUnsupported, format!("cannot back up PostgreSQL {major}"), hint))
}

/// A field of an on-disk structure. PostgreSQL writes these in the machine's own byte order.
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    *bytes[at..].first_chunk().expect("the caller checked the length")
}

fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_ne_bytes(field(bytes, at))
}

fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_ne_bytes(field(bytes, at))
}

fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_ne_bytes(field(bytes, at))
}
