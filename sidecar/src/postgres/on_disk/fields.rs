//! Reading the integer fields of PostgreSQL's on-disk structures, which are in the machine's own byte order.
//!
//! Each function panics if the field does not lie within `bytes`, so the caller checks the length first.

pub fn u16_at(bytes: &[u8], offset: usize) -> u16 {
    u16::from_ne_bytes(field_at(bytes, offset))
}

pub fn u32_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_ne_bytes(field_at(bytes, offset))
}

pub fn u64_at(bytes: &[u8], offset: usize) -> u64 {
    u64::from_ne_bytes(field_at(bytes, offset))
}

fn field_at<const FIELD_BYTES: usize>(bytes: &[u8], offset: usize) -> [u8; FIELD_BYTES] {
    *bytes[offset..].first_chunk().expect("the caller checked the length")
}
