//! Unpacking one tar archive of one of wal-g's backups.
//!
//! No entry is trusted. Names that climb are refused and no link is ever made from one, so nothing leads outside the
//! data directory. `pg_control` is written under another name, so that an unfinished restore cannot be started.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tar::{Entry, EntryType, Header};
use tiptoe_api::event::Warning;

use super::file_list::{self, WalgFileList};
use super::output_file::{self, EntryContent, UnpackedFileWriter};
use crate::concurrency::pipeline::Abort;
use crate::postgres::on_disk::control;
use crate::reporting::error::{Result, damaged};
use crate::reporting::observer::Observer;
use crate::repository::format::path::RelPath;
use crate::restore::destination::claim::STAGED_CONTROL_PATH;
use crate::store::{Object, Store};
use crate::walg::repository::object;

/// What all the archives of one backup are unpacked with, each on a thread of its own.
pub(super) struct TarUnpacker<'a> {
    pub store: &'a dyn Store,
    pub file_list: &'a WalgFileList,
    /// The data directory. Without one, the archives are only read.
    pub dir: Option<&'a Path>,
    /// This says whether another archive has failed.
    pub abort: &'a Abort,
    pub observer: &'a dyn Observer,
}

/// What one or more tar archives have given.
#[derive(Default)]
pub struct UnpackedFiles {
    /// The regular files that were wanted.
    pub files: BTreeSet<RelPath>,
    /// The paths of all entries, of any kind, wanted or not.
    pub(super) entries: BTreeSet<RelPath>,
    pub bytes: u64,
    /// The owner of `pg_control`, which stands for that of the whole cluster.
    pub owner: Option<ClusterOwner>,
}

/// The user and the group that a cluster's files belong to.
#[derive(Clone, Copy)]
pub struct ClusterOwner {
    pub uid: u32,
    pub gid: u32,
}

impl UnpackedFiles {
    pub(super) fn add(&mut self, other: Self) {
        self.files.extend(other.files);
        self.entries.extend(other.entries);
        self.bytes += other.bytes;
        self.owner = self.owner.or(other.owner);
    }
}

impl TarUnpacker<'_> {
    pub fn unpack(&self, stored: &Object) -> Result<UnpackedFiles> {
        let read_failure = |error| object::read_failure(&stored.key, error);
        let mut unpacked = UnpackedFiles::default();
        let mut archive = tar::Archive::new(object::open_stream(self.store, stored)?);
        for entry in archive.entries().map_err(read_failure)? {
            self.abort.check()?;
            match entry {
                Ok(entry) => self.unpack_entry(entry, &stored.key, &mut unpacked)?,
                // A remote backup's last file has no padding. Had more been lost, the list of files would show it.
                Err(error) if is_end_between_entries(&error) && !self.file_list.is_empty() => break,
                Err(error) => return Err(read_failure(error)),
            }
        }
        // The codec's checksum comes last, so the rest is read as well.
        io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(read_failure)?;
        self.observer.advance(stored.bytes);
        Ok(unpacked)
    }

    /// Unpacks one entry of the archive at `key`, and notes it in `unpacked`.
    fn unpack_entry(&self, entry: Entry<impl Read>, key: &str, unpacked: &mut UnpackedFiles) -> Result<()> {
        let path = path_inside_data_directory(&entry.path_bytes(), key)?;
        unpacked.entries.insert(path.clone());
        if !self.file_list.is_wanted(&path) || file_list::is_left_out(&path) {
            return Ok(());
        }
        match entry.header().entry_type() {
            EntryType::Directory => {
                if let Some(destination) = self.destination(&path) {
                    output_file::make_dirs(&destination)?;
                }
            }
            EntryType::Regular => {
                if is_control_file(&path) {
                    unpacked.owner = owner_in(entry.header());
                }
                unpacked.bytes += self.unpack_file(entry, &path, key)?;
                unpacked.files.insert(path);
            }
            // The restore makes the links to tablespaces itself, and `pg_wal` as a directory.
            _ if path.parent() == b"pg_tblspc" || path.as_bytes() == b"pg_wal" => {}
            _ => {
                let message = format!("{path} is a link or a device, and is left out");
                self.observer.warn(Warning::new("LinkSkipped", message));
            }
        }
        Ok(())
    }

    /// Returns how many bytes the entry holds.
    fn unpack_file(&self, entry: Entry<impl Read>, path: &RelPath, key: &str) -> Result<u64> {
        let entry_bytes = entry.size();
        let content = if self.file_list.is_increment(path) { EntryContent::Increment } else { EntryContent::WholeFile };
        let writer = match self.destination(path) {
            Some(destination) => Some(UnpackedFileWriter::open(destination, content)?),
            None => None,
        };
        let written = match content {
            EntryContent::WholeFile => output_file::copy_whole_file(entry, entry_bytes, writer),
            EntryContent::Increment => output_file::apply_increment(entry, writer),
        };
        written.map_err(|error| object::read_failure(key, error))?;
        Ok(entry_bytes)
    }

    /// Where an entry goes on the disk, or `None` if the archive is only read.
    fn destination(&self, path: &RelPath) -> Option<PathBuf> {
        let name = if is_control_file(path) { STAGED_CONTROL_PATH.as_bytes() } else { path.as_bytes() };
        Some(self.dir?.join(OsStr::from_bytes(name)))
    }
}

fn path_inside_data_directory(name: &[u8], key: &str) -> Result<RelPath> {
    file_list::parse_path(name).ok_or_else(|| {
        let name = String::from_utf8_lossy(name);
        damaged(format_args!("{key} holds {name:?}, which leads outside the data directory"))
    })
}

fn is_control_file(path: &RelPath) -> bool {
    path.as_bytes() == control::PATH.as_bytes()
}

fn owner_in(header: &Header) -> Option<ClusterOwner> {
    Some(ClusterOwner { uid: header.uid().ok()? as u32, gid: header.gid().ok()? as u32 })
}

/// Whether the archive ended while the rest of one entry was being passed over, on the way to the next header. The tar
/// crate gives all its own errors the kind `Other` and no type, so only the text tells this one from the rest.
fn is_end_between_entries(error: &io::Error) -> bool {
    error.to_string().contains("EOF during skip")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The error that comes of reading the first `kept_bytes` of an archive with one file of five bytes.
    fn error_when_cut_at(kept_bytes: usize) -> io::Error {
        let mut header = Header::new_gnu();
        header.set_size(5);
        let mut builder = tar::Builder::new(Vec::new());
        builder.append_data(&mut header, "file", &b"hello"[..]).unwrap();
        let bytes = builder.into_inner().unwrap();
        let mut archive = tar::Archive::new(&bytes[..kept_bytes]);
        archive.entries().unwrap().find_map(io::Result::err).unwrap()
    }

    /// This fails if a release of the tar crate rewords its error.
    #[test]
    fn missing_padding_is_told_from_a_header_that_is_cut() {
        assert!(is_end_between_entries(&error_when_cut_at(512 + 5)));
        assert!(!is_end_between_entries(&error_when_cut_at(100)));
    }
}
