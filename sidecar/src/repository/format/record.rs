//! The binary records of indexes and pack trailers. Integers are little-endian.
//!
//! An entry describes a file, directory or link. The frame records after it hold that file's pages.

use bytes::{Buf, BufMut};
use rustix::fs::Stat;

use super::fingerprint::PAGE_BYTES;
use super::frame::{self, Frame};
use super::path::RelPath;

/// Page numbers have 32 bits.
pub const MAX_FILE_BYTES: u64 = (PAGE_BYTES as u64) << 32;
/// An entry with the longest path and link target, and a frame record of the largest frame.
pub const MAX_RECORD_PAIR_BYTES: usize = 10 * 1024;

const DIRECTORY: u8 = 1;
const FILE: u8 = 2;
const SYMLINK: u8 = 3;
const TABLESPACE: u8 = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Directory,
    File {
        bytes: u64,
    },
    Symlink {
        target: Vec<u8>,
    },
    /// A link in `pg_tblspc`, with the directory that it leads to beneath it.
    Tablespace,
}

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
    /// For a file that did not come from the disk, inside a directory with these attributes.
    pub fn for_file_inside(self) -> Self {
        Self { mode: self.mode & 0o640, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub path: RelPath,
    pub kind: Kind,
    pub attributes: Attributes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Entry(Entry),
    Frame(Frame),
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u16_le(bytes.len().try_into().expect("paths are within PATH_MAX"));
    out.put_slice(bytes);
}

pub fn get_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = input.try_get_u16_le().ok()?;
    input.split_off(..usize::from(len))
}

impl Entry {
    /// The length of a file, and 0 for anything else.
    pub fn bytes(&self) -> u64 {
        if let Kind::File { bytes } = self.kind { bytes } else { 0 }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u8(match self.kind {
            Kind::Directory => DIRECTORY,
            Kind::File { .. } => FILE,
            Kind::Symlink { .. } => SYMLINK,
            Kind::Tablespace => TABLESPACE,
        });
        put_bytes(out, self.path.as_bytes());
        out.put_u16_le(self.attributes.mode);
        out.put_u32_le(self.attributes.uid);
        out.put_u32_le(self.attributes.gid);
        out.put_i64_le(self.attributes.mtime_seconds);
        out.put_u32_le(self.attributes.mtime_nanos);
        match &self.kind {
            Kind::File { bytes } => out.put_u64_le(*bytes),
            Kind::Symlink { target } => put_bytes(out, target),
            Kind::Directory | Kind::Tablespace => {}
        }
    }

    fn decode(tag: u8, input: &mut &[u8]) -> Option<Self> {
        let path = RelPath::new(get_bytes(input)?)?;
        let attributes = Attributes {
            mode: input.try_get_u16_le().ok()?,
            uid: input.try_get_u32_le().ok()?,
            gid: input.try_get_u32_le().ok()?,
            mtime_seconds: input.try_get_i64_le().ok()?,
            mtime_nanos: input.try_get_u32_le().ok().filter(|nanos| *nanos < 1_000_000_000)?,
        };
        let kind = match tag {
            DIRECTORY => Kind::Directory,
            FILE => Kind::File { bytes: input.try_get_u64_le().ok().filter(|bytes| *bytes <= MAX_FILE_BYTES)? },
            SYMLINK => Kind::Symlink { target: get_bytes(input)?.to_vec() },
            TABLESPACE => Kind::Tablespace,
            _ => return None,
        };
        Some(Self { path, kind, attributes })
    }
}

impl Record {
    /// Takes one record off the front of `input`; `None` if it is malformed.
    pub fn decode(input: &mut &[u8]) -> Option<Self> {
        match input.try_get_u8().ok()? {
            tag @ (frame::CONSECUTIVE | frame::SCATTERED) => Frame::decode(tag, input).map(Self::Frame),
            tag => Entry::decode(tag, input).map(Self::Entry),
        }
    }
}

/// A run of records that stands alone: every frame in it is preceded by its file's entry.
#[derive(Default)]
pub struct RecordList {
    bytes: Vec<u8>,
    last_path: Option<RelPath>,
}

impl RecordList {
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
