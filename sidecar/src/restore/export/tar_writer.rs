//! Writing a backup's entries (its files, directories and links) in GNU tar's format.
//!
//! A file's contents may arrive in several ranges, so that no large file is held in memory. Tablespaces are moved into
//! the data directory, so that the tar unpacks into one place.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tar::{EntryType, Header};

use crate::reporting::error::{Failure, unwritable};
use crate::repository::format::path::RelPath;
use crate::repository::format::record::{Entry, EntryKind};

/// The directory, inside the data directory, that holds each tablespace under its OID.
pub const TABLESPACES_DIR: &str = "tablespaces";
/// A tar pads each file to a multiple of this.
const BLOCK_BYTES: usize = 512;

/// Returns where a tablespace's link in `pg_tblspc` leads in the tar.
pub fn tablespace_link_target(oid: impl Display) -> String {
    format!("../{TABLESPACES_DIR}/{oid}")
}

pub fn tar_write_failure(error: io::Error) -> Failure {
    unwritable(Path::new("the tar"), error)
}

pub(super) struct TarWriter<W> {
    out: W,
    /// The tablespaces' links that were written so far, such as `pg_tblspc/16384`.
    tablespace_links: Vec<RelPath>,
}

impl<W: Write> TarWriter<W> {
    pub fn new(out: W) -> Self {
        Self { out, tablespace_links: Vec::new() }
    }

    /// Writes a file with the path and attributes of `entry`, and with `contents` of any length.
    pub fn write_file(&mut self, entry: &Entry, contents: &[u8]) -> io::Result<()> {
        let bytes = contents.len() as u64;
        let file = Entry { kind: EntryKind::File { bytes }, ..entry.clone() };
        self.write_range(&file, 0..bytes, contents)
    }

    /// Writes one range of an entry: the first with the header, and the last with the padding. An entry's ranges must
    /// come in order, with no other entry's between them.
    pub fn write_range(&mut self, entry: &Entry, range: Range<u64>, contents: &[u8]) -> io::Result<()> {
        if range.start == 0 {
            self.start_entry(entry)?;
        }
        self.out.write_all(contents)?;
        if range.end == entry.bytes() {
            let padding_bytes = range.end.next_multiple_of(BLOCK_BYTES as u64) - range.end;
            self.out.write_all(&[0; BLOCK_BYTES][..padding_bytes as usize])?;
        }
        Ok(())
    }

    /// Writes the two empty blocks that end a tar, and flushes it.
    pub fn finish(mut self) -> io::Result<()> {
        self.out.write_all(&[0; 2 * BLOCK_BYTES])?;
        self.out.flush()
    }

    /// Writes an entry's header. A tablespace gets two: one for its link, and one for the directory that it leads to.
    fn start_entry(&mut self, entry: &Entry) -> io::Result<()> {
        let original_path = Path::new(".").join(as_path(entry.path.as_bytes()));
        if entry.kind == EntryKind::Tablespace {
            let target = tablespace_link_target(entry.path.name().display());
            self.write_header(entry, EntryType::Symlink, &original_path, Some(Path::new(&target)))?;
            self.tablespace_links.push(entry.path.clone());
        }
        let path = self.path_in_moved_tablespace(entry).unwrap_or(original_path);
        match &entry.kind {
            EntryKind::File { .. } => self.write_header(entry, EntryType::Regular, &path, None),
            EntryKind::Symlink { target } => self.write_header(entry, EntryType::Symlink, &path, Some(as_path(target))),
            EntryKind::Directory | EntryKind::Tablespace => self.write_header(entry, EntryType::Directory, &path, None),
        }
    }

    /// Returns the entry's path under [`TABLESPACES_DIR`], if it is a tablespace or lies in one.
    fn path_in_moved_tablespace(&self, entry: &Entry) -> Option<PathBuf> {
        let path = as_path(entry.path.as_bytes());
        let is_in_tablespace = self.tablespace_links.iter().any(|link| path.starts_with(as_path(link.as_bytes())));
        if !is_in_tablespace {
            return None;
        }
        let from_oid_on = path.strip_prefix("pg_tblspc").ok()?;
        Some(Path::new(TABLESPACES_DIR).join(from_oid_on))
    }

    fn write_header(
        &mut self,
        entry: &Entry,
        entry_type: EntryType,
        path: &Path,
        link_target: Option<&Path>,
    ) -> io::Result<()> {
        let attributes = entry.attributes;
        let mut header = Header::new_gnu();
        header.set_entry_type(entry_type);
        header.set_size(entry.bytes());
        header.set_mode(u32::from(attributes.mode) & 0o777);
        header.set_uid(attributes.uid.into());
        header.set_gid(attributes.gid.into());
        header.set_mtime(attributes.mtime_seconds.max(0) as u64);

        // The builder makes the extra headers that long names take. It gets no contents, and its output is taken
        // before it adds an end marker.
        let mut builder = tar::Builder::new(Vec::new());
        match link_target {
            Some(link_target) => builder.append_link(&mut header, path, link_target)?,
            None => builder.append_data(&mut header, path, io::empty())?,
        }
        self.out.write_all(builder.get_ref())
    }
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
