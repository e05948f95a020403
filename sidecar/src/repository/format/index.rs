//! The layout of an index, which lists a backup's files and says where their pages are stored.
//!
//! An index is sorted records, cut into *segments* that are separate objects. A *root* object has a row for each
//! segment with its first path and offset, so a reader can seek, and holds one segment at a time. The manifest holds
//! the root's fingerprint (a keyed hash), the root those of the segments, and the segments those of the pages.

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use super::encoding::cipher::ObjectPosition;
use super::encoding::codec::Codec;
use super::path::{FilePosition, RelPath};
use super::record::{put_length_prefixed, take_length_prefixed};

/// An index as a manifest names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexRef {
    /// The position, in the file set's `runs`, of the run that holds the index's objects.
    pub run: u16,
    pub root: IndexObject,
    #[serde(flatten)]
    pub totals: FileTotals,
}

/// How many regular files an index lists, and their length in all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileTotals {
    pub files: u64,
    pub bytes: u64,
}

/// What it takes to fetch, decode and check a segment or a root. Each is one object that is encoded whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IndexObject {
    /// Its number among the objects of its run.
    pub number: u32,
    pub raw_bytes: u32,
    pub codec: Codec,
    /// The fingerprint of its raw bytes, little-endian.
    #[serde(with = "hex")]
    pub fingerprint: [u8; 8],
}

impl IndexObject {
    /// Returns the position that the encryption of the index object with this number is bound to.
    pub fn position(number: u32) -> ObjectPosition {
        ObjectPosition { object: number, offset: 0 }
    }
}

/// What a root says of one segment.
pub struct RootRow {
    /// The file, and the offset in it, that the segment's records start with.
    pub start: FilePosition,
    pub segment: IndexObject,
}

impl RootRow {
    /// Appends this row to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        put_length_prefixed(out, self.start.path.as_bytes());
        out.put_u64_le(self.start.offset);
        out.put_u32_le(self.segment.number);
        out.put_u32_le(self.segment.raw_bytes);
        out.put_u8(self.segment.codec as u8);
        out.put_slice(&self.segment.fingerprint);
    }

    /// Takes one row off the front of `input`. Returns `None` if it is malformed.
    pub fn decode(input: &mut &[u8]) -> Option<Self> {
        let path = RelPath::new(take_length_prefixed(input)?)?;
        let offset = input.try_get_u64_le().ok()?;
        let segment = IndexObject {
            number: input.try_get_u32_le().ok()?,
            raw_bytes: input.try_get_u32_le().ok()?,
            codec: Codec::from_byte(input.try_get_u8().ok()?)?,
            fingerprint: input.try_get_u64_le().ok()?.to_le_bytes(),
        };
        Some(Self { start: FilePosition { path, offset }, segment })
    }
}
