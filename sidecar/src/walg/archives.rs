//! Unpacking the tar archives of one backup.
//!
//! No entry is trusted. Names that climb are refused and no link is ever made from one, so nothing leads outside.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tar::EntryType;
use tiptoe_api::event::Warning;

use super::catalog::{Backup, Catalog, Contents, FileNote};
use super::{increment, object};
use crate::concurrency::pipeline::{self, Abort};
use crate::postgres::on_disk::{control, recovery_settings};
use crate::reporting::error::{Result, damaged, unwritable};
use crate::reporting::observer::Observer;
use crate::repository::format::path::RelPath;
use crate::restore::destination::claim::{MARKER, STAGED_CONTROL_PATH};
use crate::store::Object;

/// One backup of a chain.
pub struct Layer<'a> {
    catalog: &'a Catalog<'a>,
    name: String,
    archives: Vec<&'a Object>,
    notes: BTreeMap<RelPath, FileNote>,
    /// The files that later layers build on. `None` in the last, of which all is wanted.
    pub wanted: Option<BTreeSet<RelPath>>,
}

#[derive(Default)]
pub struct Unpacked {
    pub files: BTreeSet<RelPath>,
    /// Entries of any kind.
    seen: BTreeSet<RelPath>,
    pub bytes: u64,
    /// Of `pg_control`: its user and group.
    pub owner: Option<(u32, u32)>,
}

fn path_of(name: &[u8]) -> Option<RelPath> {
    let parts = name.split(|byte| *byte == b'/').filter(|part| !matches!(*part, b"" | b"."));
    RelPath::new(parts.collect::<Vec<_>>().join(&b'/'))
}

fn is_left_out(path: &RelPath) -> bool {
    recovery_settings::NOT_RESTORED.iter().chain(&[MARKER]).any(|known| path.as_bytes() == known.as_bytes())
}

impl<'a> Layer<'a> {
    pub fn open(catalog: &'a Catalog<'a>, Backup { name, sentinel, .. }: &Backup) -> Result<Self> {
        let contents = catalog.contents(name)?;
        if sentinel.delta_from.is_some() && contents.files.as_ref().is_none_or(BTreeMap::is_empty) {
            return Err(damaged(format_args!("the delta {name} has no files_metadata.json")));
        }
        let (archives, Contents { files, .. }) = (catalog.archives(name, &contents)?, contents);
        let notes = files.into_iter().flatten().filter_map(|(name, note)| Some((path_of(name.as_bytes())?, note)));
        Ok(Self { catalog, name: name.to_owned(), archives, notes: notes.collect(), wanted: None })
    }

    fn wants(&self, path: &RelPath) -> bool {
        self.wanted.as_ref().is_none_or(|wanted| wanted.contains(path))
    }

    pub fn stored_bytes(&self) -> u64 {
        self.archives.iter().map(|archive| archive.bytes).sum()
    }

    /// What it needs of the backup before it.
    pub fn inherited(&self) -> BTreeSet<RelPath> {
        let inherited = self.notes.iter().filter(|(path, it)| (it.is_skipped || it.is_incremented) && self.wants(path));
        inherited.map(|(path, _)| path.clone()).collect()
    }

    /// Without a directory it only reads. `before` are the files that the earlier layers have given.
    pub fn unpack(
        &self,
        dir: Option<&Path>,
        before: &BTreeSet<RelPath>,
        threads: u32,
        observer: &dyn Observer,
    ) -> Result<Unpacked> {
        let (mut all, abort) = (Unpacked::default(), Abort::default());
        let one = |archive: &&Object| abort.on_failure(self.unpack_one(archive, dir, &abort, observer));
        // These go last, since the others may hold the label of an exclusive backup that was running.
        let is_last =
            |archive: &&Object| ["/backup_label.tar", "/pg_control.tar"].iter().any(|it| archive.key.contains(it));
        let (last, first): (Vec<_>, Vec<_>) = self.archives.iter().copied().partition(is_last);
        for unpacked in [first, last].iter().flat_map(|group| pipeline::map(group, threads as usize, one)).flatten() {
            all.files.extend(unpacked.files);
            all.seen.extend(unpacked.seen);
            (all.bytes, all.owner) = (all.bytes + unpacked.bytes, all.owner.or(unpacked.owner));
        }
        abort.check()?;
        let wanted = || self.notes.iter().filter(|(path, _)| self.wants(path));
        all.files.extend(wanted().filter(|(_, note)| note.is_skipped).map(|(path, _)| path.clone()));
        let is_missing = |(path, note): &(&RelPath, &FileNote)| {
            (note.is_skipped || note.is_incremented) && !before.contains(path) && !is_left_out(path)
                || !note.is_skipped && !all.seen.contains(path)
        };
        let needed = [control::PATH, "backup_label"].map(RelPath::known).into_iter();
        let mut absent = needed.filter(|path| self.wanted.is_none() && !all.seen.contains(path));
        match wanted().find(is_missing).map(|(path, _)| path.clone()).or_else(|| absent.next()) {
            Some(path) => Err(damaged(format_args!("{} lacks {path}", self.name))),
            None => Ok(all),
        }
    }

    fn unpack_one(
        &self,
        stored: &Object,
        dir: Option<&Path>,
        abort: &Abort,
        observer: &dyn Observer,
    ) -> Result<Unpacked> {
        let (mut unpacked, failed) = (Unpacked::default(), |error| object::failure_of(&stored.key, error));
        let mut archive = tar::Archive::new(object::stream(self.catalog.store, stored)?);
        for entry in archive.entries().map_err(failed)? {
            abort.check()?;
            let entry = match entry {
                // A remote backup's last file has no padding. Had more been lost, the list of files would show it.
                Err(error) if error.to_string().contains("EOF during skip") && !self.notes.is_empty() => break,
                entry => entry.map_err(failed)?,
            };
            let path = path_of(&entry.path_bytes()).ok_or_else(|| {
                let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
                damaged(format_args!("{} holds {name:?}, which leads outside the data directory", stored.key))
            })?;
            let (header, is) = (entry.header(), |known: &str| path.as_bytes() == known.as_bytes());
            unpacked.seen.insert(path.clone());
            if !self.wants(&path) || is_left_out(&path) {
                continue;
            }
            let name = if is(control::PATH) { STAGED_CONTROL_PATH.as_bytes() } else { path.as_bytes() };
            let place = dir.map(|dir| dir.join(OsStr::from_bytes(name)));
            match header.entry_type() {
                EntryType::Directory => place.as_deref().map_or(Ok(()), make_dirs)?,
                EntryType::Regular => {
                    if is(control::PATH) {
                        unpacked.owner = header.uid().and_then(|uid| Ok((uid as u32, header.gid()? as u32))).ok();
                    }
                    let is_increment = self.notes.get(&path).is_some_and(|note| note.is_incremented);
                    let (expected, place) = (entry.size(), place.map(|it| Place::open(it, is_increment)).transpose()?);
                    unpacked.bytes += write_file(entry, expected, is_increment, place).map_err(failed)?;
                    unpacked.files.insert(path);
                }
                _ if path.parent() == b"pg_tblspc" || is("pg_wal") => {}
                _ => {
                    observer.warn(Warning::new("LinkSkipped", format!("{path} is a link or a device, and is left out")))
                }
            }
        }
        // The codec's checksum comes last.
        io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(failed)?;
        observer.advance(stored.bytes);
        Ok(unpacked)
    }
}

pub fn make_dirs(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| unwritable(path, error))
}

struct Place(File, PathBuf);

impl Place {
    fn open(path: PathBuf, keeps_content: bool) -> Result<Self> {
        make_dirs(path.parent().expect("a file lies in a directory"))?;
        let file = File::options().write(true).create(true).truncate(!keeps_content).mode(0o600).open(&path);
        Ok(Self(file.map_err(|error| unwritable(&path, error))?, path))
    }

    /// So that a full disk is not taken for a damaged archive.
    fn blame(&self, error: io::Error) -> io::Error {
        io::Error::other(unwritable(&self.1, error))
    }
}

impl Write for Place {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map_err(|error| self.blame(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns the bytes that the entry holds.
fn write_file(mut entry: impl Read, expected: u64, is_increment: bool, place: Option<Place>) -> io::Result<u64> {
    if is_increment {
        let with =
            |act: &dyn Fn(&File) -> io::Result<()>| place.iter().try_for_each(|it| act(&it.0).map_err(|e| it.blame(e)));
        let bytes = increment::read(entry, |page, offset| with(&|file| file.write_all_at(page, offset)))?;
        return with(&|file| file.set_len(bytes)).map(|()| expected);
    }
    let copied = match place {
        Some(place) => {
            let mut out = io::BufWriter::with_capacity(expected.clamp(8192, 1 << 20) as usize, place);
            io::copy(&mut entry, &mut out).and_then(|copied| out.flush().map(|()| copied))?
        }
        None => io::copy(&mut entry, &mut io::sink())?,
    };
    if copied == expected { Ok(copied) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
