//! The changed pages of one file in a delta: `wi1` and 0x55, the file's size, a count, the block numbers, the pages.

use std::io::{self, Read};

use super::object::unsupported;

const PAGE_BYTES: u64 = 8192;
/// Relation files end at 1 GiB in stock builds.
const MAX_FILE_BYTES: u64 = 64 << 30;

fn take<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

/// Gives each page and its offset to `write`, and returns the file's size.
pub fn read(mut input: impl Read, mut write: impl FnMut(&[u8], u64) -> io::Result<()>) -> io::Result<u64> {
    match take(&mut input)? {
        [b'w', b'i', b'1', 0x55] => {}
        [0x0D, 0x1F, 0xAE, 0xD3] => return Err(io::Error::other(unsupported("a delta is in wal-rus's native format"))),
        _ => return Err(io::Error::other("an increment has an unknown header")),
    }
    let (bytes, count) = (u64::from_le_bytes(take(&mut input)?), u32::from_le_bytes(take(&mut input)?));
    if bytes > MAX_FILE_BYTES || u64::from(count) > MAX_FILE_BYTES / PAGE_BYTES {
        return Err(io::Error::other("an increment claims more than 64 GiB"));
    }
    let offsets = (0..count).map(|_| Ok(u64::from(u32::from_le_bytes(take(&mut input)?)) * PAGE_BYTES));
    for offset in offsets.collect::<io::Result<Vec<_>>>()? {
        let page: [u8; PAGE_BYTES as usize] = take(&mut input)?;
        // A file that grew while it was read; replay writes those pages.
        if offset < bytes {
            write(&page, offset)?;
        }
    }
    Ok(bytes)
}
