//! The layout of a pack, the object that holds a backup's data.
//!
//! A pack is *frames* (compressed groups of pages) back to back, then a *trailer* with the records of those frames,
//! then a *footer* that says how to read the trailer. So a pack describes itself, even if the backup that wrote it died
//! before it wrote an index. A restore reads neither trailer nor footer.

use bytes::{Buf, BufMut};
use tiptoe_api::plan::INDEX_SEGMENT_BYTES;

use super::encoding::codec::Codec;
use super::frame::{FileFrame, take_length};
use super::record::Record;

const MAGIC: &[u8; 8] = b"TIPTOEP1";
/// Readers refuse a longer trailer, stored or raw.
const MAX_TRAILER_BYTES: usize = 2 * INDEX_SEGMENT_BYTES as usize;

/// The last bytes of a pack, which describe the trailer before them. They are never encrypted.
pub struct PackFooter {
    pub stored_bytes: u32,
    pub raw_bytes: u32,
    pub codec: Codec,
    /// The keyed hash of the raw trailer.
    pub fingerprint: u64,
}

impl PackFooter {
    pub const BYTES: usize = 25;

    /// Writes the footer to the start of `out`.
    pub fn encode(&self, mut out: &mut [u8]) {
        out.put_u32_le(self.stored_bytes);
        out.put_u32_le(self.raw_bytes);
        out.put_u8(self.codec as u8);
        out.put_u64_le(self.fingerprint);
        out.put_slice(MAGIC);
    }

    /// Returns `None` unless `input` is exactly one footer.
    pub fn decode(mut input: &[u8]) -> Option<Self> {
        let footer = Self {
            stored_bytes: take_length(&mut input, MAX_TRAILER_BYTES)?,
            raw_bytes: take_length(&mut input, MAX_TRAILER_BYTES)?,
            codec: Codec::from_byte(input.try_get_u8().ok()?)?,
            fingerprint: input.try_get_u64_le().ok()?,
        };
        (input == MAGIC).then_some(footer)
    }
}

/// Returns the frames that a raw trailer lists, or `None` if it is malformed or lists a frame of another pack.
pub fn parse_trailer(mut trailer: &[u8], pack_number: u32) -> Option<Vec<FileFrame>> {
    let mut current_path = None;
    let mut frames = Vec::new();
    while !trailer.is_empty() {
        match Record::decode(&mut trailer)? {
            Record::Entry(entry) => current_path = Some(entry.path),
            Record::Frame(frame) if frame.pack.number == pack_number => {
                frames.push(FileFrame { path: current_path.clone()?, frame });
            }
            Record::Frame(_) => return None,
        }
    }
    Some(frames)
}
