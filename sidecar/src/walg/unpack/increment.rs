//! Parsing an increment: the changed pages of one file, as wal-g's delta (incremental) backups store them.
//!
//! An increment holds `wi1` and 0x55, the file's size in 8 bytes, the count of pages in 4, each page's block number in
//! 4, and then the pages. Numbers are little-endian.

use std::io::{self, Read};

use crate::walg::repository::object::unsupported;

const MAGIC: [u8; 4] = *b"wi1\x55";
/// wal-rus, a port of wal-g, can write increments in a format of its own.
const WAL_RUS_MAGIC: [u8; 4] = [0x0D, 0x1F, 0xAE, 0xD3];
const PAGE_BYTES: u64 = 8192;
/// Relation files end at 1 GiB in stock builds, so this leaves room for others and still bounds memory.
const MAX_FILE_BYTES: u64 = 64 << 30;

/// Gives each page and its offset in the file to `write_page`, and returns the file's size. Pages past that
/// size are skipped, and one that straddles it is given whole, so the caller must cut the file to that size.
pub fn read_pages(mut input: impl Read, mut write_page: impl FnMut(&[u8], u64) -> io::Result<()>) -> io::Result<u64> {
    match read_array(&mut input)? {
        MAGIC => {}
        WAL_RUS_MAGIC => return Err(io::Error::other(unsupported("a delta is in wal-rus's native format"))),
        _ => return Err(io::Error::other("an increment has an unknown header")),
    }
    let file_bytes = u64::from_le_bytes(read_array(&mut input)?);
    let page_count = u32::from_le_bytes(read_array(&mut input)?);
    if file_bytes > MAX_FILE_BYTES || u64::from(page_count) > MAX_FILE_BYTES / PAGE_BYTES {
        return Err(io::Error::other("an increment claims more than 64 GiB"));
    }

    let mut offsets = Vec::new();
    for _ in 0..page_count {
        let block_number = u32::from_le_bytes(read_array(&mut input)?);
        offsets.push(u64::from(block_number) * PAGE_BYTES);
    }
    for offset in offsets {
        let page: [u8; PAGE_BYTES as usize] = read_array(&mut input)?;
        // A page lies beyond the end if the file grew while it was read. Replay writes those pages.
        if offset < file_bytes {
            write_page(&page, offset)?;
        }
    }
    Ok(file_bytes)
}

fn read_array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes)?;
    Ok(bytes)
}
