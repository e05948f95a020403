//! The binary records that make up a backup's index, and the trailer of each of its data objects (packs).
//!
//! An *entry* describes a file, directory or link. Each *frame* record after it says where some pages of that file are
//! stored. Every record starts with a one-byte tag, and integers are little-endian.

use std::ops::Range;

use bytes::{Buf, BufMut};
use rustix::fs::Stat;

use super::encoding::fingerprint::PAGE_BYTES;
use super::frame::{Frame, FrameLayout};
use super::path::RelPath;

/// No file can be longer, since page numbers have 32 bits.
pub const MAX_FILE_BYTES: u64 = (PAGE_BYTES as u64) << 32;
/// This is room for an entry with the longest path and link target, and for the record of the largest frame.
pub const MAX_RECORD_PAIR_BYTES: usize = 10 * 1024;

const DIRECTORY_TAG: u8 = 1;
const FILE_TAG: u8 = 2;
const SYMLINK_TAG: u8 = 3;
const TABLESPACE_TAG: u8 = 4;

const NANOS_PER_SECOND: u32 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Entry(Entry),
    Frame(Frame),
}

impl Record {
    /// Takes one record off the front of `input`. Returns `None` if it is malformed.
    pub fn decode(input: &mut &[u8]) -> Option<Self> {
        let tag = input.try_get_u8().ok()?;
        match FrameLayout::from_tag(tag) {
            Some(layout) => Frame::decode(layout, input).map(Self::Frame),
            None => Entry::decode(tag, input).map(Self::Entry),
        }
    }
}

/// A file, directory or link in a backup.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub path: RelPath,
    pub kind: EntryKind,
    pub attributes: Attributes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Directory,
    File {
        bytes: u64,
    },
    Symlink {
        target: Vec<u8>,
    },
    /// A link in `pg_tblspc`. The contents of the directory that it leads to are listed beneath it.
    Tablespace,
}

impl Entry {
    /// Returns the length of a file, and 0 for anything else.
    pub fn bytes(&self) -> u64 {
        match self.kind {
            EntryKind::File { bytes } => bytes,
            _ => 0,
        }
    }

    pub fn is_file(&self) -> bool {
        matches!(self.kind, EntryKind::File { .. })
    }

    pub fn has_path(&self, path: &str) -> bool {
        self.path.as_bytes() == path.as_bytes()
    }

    /// Cuts the contents into ranges of `range_bytes`, of which the last may be shorter. An entry without contents
    /// gives one empty range.
    pub fn split_into_ranges(&self, range_bytes: u64) -> impl ExactSizeIterator<Item = Range<u64>> + use<> {
        let file_bytes = self.bytes();
        let count = file_bytes.div_ceil(range_bytes).max(1) as usize;
        (0..count).map(move |number| {
            let start = number as u64 * range_bytes;
            start..file_bytes.min(start + range_bytes)
        })
    }

    /// Appends this entry's record to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u8(match self.kind {
            EntryKind::Directory => DIRECTORY_TAG,
            EntryKind::File { .. } => FILE_TAG,
            EntryKind::Symlink { .. } => SYMLINK_TAG,
            EntryKind::Tablespace => TABLESPACE_TAG,
        });
        put_length_prefixed(out, self.path.as_bytes());
        self.attributes.encode(out);
        match &self.kind {
            EntryKind::File { bytes } => out.put_u64_le(*bytes),
            EntryKind::Symlink { target } => put_length_prefixed(out, target),
            EntryKind::Directory | EntryKind::Tablespace => {}
        }
    }

    /// Takes the fields that follow `tag` off the front of `input`.
    fn decode(tag: u8, input: &mut &[u8]) -> Option<Self> {
        let path = RelPath::new(take_length_prefixed(input)?)?;
        let attributes = Attributes::decode(input)?;
        let kind = match tag {
            DIRECTORY_TAG => EntryKind::Directory,
            FILE_TAG => {
                let bytes = input.try_get_u64_le().ok().filter(|bytes| *bytes <= MAX_FILE_BYTES)?;
                EntryKind::File { bytes }
            }
            SYMLINK_TAG => EntryKind::Symlink { target: take_length_prefixed(input)?.to_vec() },
            TABLESPACE_TAG => EntryKind::Tablespace,
            _ => return None,
        };
        Some(Self { path, kind, attributes })
    }
}

/// The permissions, owner and modification time of an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub mtime_seconds: i64,
    pub mtime_nanos: u32,
}

impl From<&Stat> for Attributes {
    fn from(stat: &Stat) -> Self {
        Self {
            mode: (stat.st_mode & 0o7777) as u16,
            uid: stat.st_uid,
            gid: stat.st_gid,
            mtime_seconds: stat.st_mtime,
            mtime_nanos: stat.st_mtime_nsec as u32,
        }
    }
}

impl Attributes {
    /// Given a directory's attributes, returns those for a file inside it that did not come from the disk.
    pub fn for_file_inside(self) -> Self {
        Self { mode: self.mode & 0o640, ..self }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u16_le(self.mode);
        out.put_u32_le(self.uid);
        out.put_u32_le(self.gid);
        out.put_i64_le(self.mtime_seconds);
        out.put_u32_le(self.mtime_nanos);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        Some(Self {
            mode: input.try_get_u16_le().ok()?,
            uid: input.try_get_u32_le().ok()?,
            gid: input.try_get_u32_le().ok()?,
            mtime_seconds: input.try_get_i64_le().ok()?,
            mtime_nanos: input.try_get_u32_le().ok().filter(|nanos| *nanos < NANOS_PER_SECOND)?,
        })
    }
}

/// Encoded records that can be read on their own, because every frame among them comes after its file's entry.
#[derive(Default)]
pub struct RecordList {
    bytes: Vec<u8>,
    last_path: Option<RelPath>,
}

impl RecordList {
    /// Appends frame records of `entry`. The entry itself goes first, unless the records before are also its own.
    pub fn push(&mut self, entry: &Entry, encoded_frames: &[u8]) {
        if self.last_path.as_ref() != Some(&entry.path) {
            entry.encode(&mut self.bytes);
            self.last_path = Some(entry.path.clone());
        }
        self.bytes.extend_from_slice(encoded_frames);
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.last_path = None;
    }
}

/// Appends a path or a link's target, after its length as a u16.
pub(super) fn put_length_prefixed(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u16_le(bytes.len().try_into().expect("paths are within PATH_MAX"));
    out.put_slice(bytes);
}

/// Takes what [`put_length_prefixed`] wrote off the front of `input`.
pub(super) fn take_length_prefixed<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = input.try_get_u16_le().ok()?;
    input.split_off(..usize::from(len))
}
