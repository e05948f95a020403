//! A backup as one tar stream, which unpacks into a directory that PostgreSQL starts on.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tar::{EntryType, Header};
use tiptoe_api::plan::RESTORE_WRITE_BYTES;

use super::destination::claim::MARKER;
use crate::concurrency::pipeline::{self, Abort, Submitter, Worker};
use crate::postgres::on_disk::{control, recovery_settings};
use crate::reporting::error::{Failure, Result, unwritable};
use crate::repository::Repository;
use crate::repository::backups::resolver::{Part, Resolver};
use crate::repository::backups::stored::StoredFiles;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::path::RelPath;
use crate::repository::format::record::{Entry, Kind};

/// Inside the data directory, so that the tar needs no other place.
pub const TABLESPACES: &str = "tablespaces";
const BLOCK_BYTES: usize = 512;
const THREADS: usize = 4;

pub fn link_target(oid: impl std::fmt::Display) -> String {
    format!("../{TABLESPACES}/{oid}")
}

pub fn unwritten(error: io::Error) -> Failure {
    unwritable(Path::new("the tar"), error)
}

/// A stretch of one entry.
struct Piece<'a> {
    source: &'a StoredFiles<'a>,
    entry: Entry,
    range: Range<u64>,
    parts: Vec<Part>,
}

struct Fetcher<'a>(std::marker::PhantomData<Piece<'a>>);

impl<'a> Worker for Fetcher<'a> {
    type Task = Piece<'a>;
    type Output = (Piece<'a>, Vec<u8>);

    fn process(&mut self, piece: Piece<'a>) -> Result<Self::Output> {
        let Piece { source, entry, range, parts } = &piece;
        let raw = source.assemble(&entry.path, range, parts)?;
        Ok((piece, raw))
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}

pub fn export(repository: &Repository, manifest: &Manifest, out: impl Write) -> Result<()> {
    let sets: Vec<_> = manifest.file_sets().map(|set| repository.read(manifest, set)).collect::<Result<_>>()?;
    let (mut tar, is_cluster) = (Tar { out, tablespaces: Vec::new() }, manifest.postgres.is_some());
    let mut control = None;
    let consume = |(Piece { entry, range, .. }, raw): (Piece, Vec<u8>)| {
        let is = |path: &str| is_cluster && range == (0..entry.bytes()) && entry.path.as_bytes() == path.as_bytes();
        if is(control::PATH) {
            control = Some((entry, raw));
            Ok(())
        } else if is(recovery_settings::AUTO_CONF_PATH) {
            tar.whole(&entry, &recovery_settings::auto_conf(&raw, recovery_settings::ArchiveMode::Off))
        } else if is(recovery_settings::CONF_PATH) {
            tar.whole(&entry, &recovery_settings::without_data_directory(&raw).unwrap_or(raw))
        } else {
            tar.piece(&entry, range, &raw)
        }
        .map_err(unwritten)
    };
    let fetchers = (0..THREADS).map(|_| Fetcher(std::marker::PhantomData)).collect();
    pipeline::run("export", &Abort::default(), fetchers, |queue| walk(&sets, is_cluster, queue), consume)?;
    // Last, so that PostgreSQL refuses to start on a stream that was cut short.
    control.map_or(Ok(()), |(entry, raw)| tar.whole(&entry, &raw)).map_err(unwritten)?;
    tar.out.write_all(&[0; 2 * BLOCK_BYTES]).and_then(|()| tar.out.flush()).map_err(unwritten)
}

fn walk<'a>(sets: &'a [StoredFiles<'a>], is_cluster: bool, queue: &Submitter<Fetcher<'a>>) -> Result<()> {
    for source in sets {
        let mut resolver = Resolver::open(source)?;
        while let Some(entry) = resolver.next_entry()? {
            let is = |path: &&str| path.as_bytes() == entry.path.as_bytes();
            if is(&MARKER) || is_cluster && recovery_settings::NOT_RESTORED.iter().any(is) {
                continue;
            }
            for start in (0..entry.bytes().max(1)).step_by(RESTORE_WRITE_BYTES as usize) {
                let range = start..entry.bytes().min(start + RESTORE_WRITE_BYTES);
                let parts = if range.is_empty() { Vec::new() } else { resolver.parts(range.clone())? };
                queue.submit(Piece { source, entry: entry.clone(), range, parts })?;
            }
        }
    }
    Ok(())
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

struct Tar<W> {
    out: W,
    /// The links, such as `pg_tblspc/16384`.
    tablespaces: Vec<RelPath>,
}

impl<W: Write> Tar<W> {
    fn whole(&mut self, entry: &Entry, raw: &[u8]) -> io::Result<()> {
        let bytes = raw.len() as u64;
        self.piece(&Entry { kind: Kind::File { bytes }, ..entry.clone() }, 0..bytes, raw)
    }

    fn piece(&mut self, entry: &Entry, range: Range<u64>, raw: &[u8]) -> io::Result<()> {
        if range.start == 0 {
            self.begin(entry)?;
        }
        let padding = if range.end == entry.bytes() { range.end.wrapping_neg() as usize % BLOCK_BYTES } else { 0 };
        self.out.write_all(raw).and_then(|()| self.out.write_all(&[0; BLOCK_BYTES][..padding]))
    }

    fn begin(&mut self, entry: &Entry) -> io::Result<()> {
        let path = Path::new(".").join(as_path(entry.path.as_bytes()));
        if entry.kind == Kind::Tablespace {
            let target = link_target(entry.path.name().display());
            self.header(entry, EntryType::Symlink, &path, Some(target.as_ref()))?;
            self.tablespaces.push(entry.path.clone());
        }
        let is_inside =
            self.tablespaces.iter().any(|link| as_path(entry.path.as_bytes()).starts_with(as_path(link.as_bytes())));
        let moved =
            path.strip_prefix("./pg_tblspc").ok().filter(|_| is_inside).map(|rest| Path::new(TABLESPACES).join(rest));
        let path = moved.as_ref().unwrap_or(&path);
        match &entry.kind {
            Kind::File { .. } => self.header(entry, EntryType::Regular, path, None),
            Kind::Symlink { target } => self.header(entry, EntryType::Symlink, path, Some(as_path(target))),
            _ => self.header(entry, EntryType::Directory, path, None),
        }
    }

    fn header(&mut self, entry: &Entry, kind: EntryType, path: &Path, target: Option<&Path>) -> io::Result<()> {
        let (mut header, attributes) = (Header::new_gnu(), entry.attributes);
        header.set_entry_type(kind);
        header.set_size(entry.bytes());
        header.set_mode(u32::from(attributes.mode) & 0o777);
        header.set_uid(attributes.uid.into());
        header.set_gid(attributes.gid.into());
        header.set_mtime(attributes.mtime_seconds.max(0) as u64);
        // The builder writes the extra headers that long names take. It gets no content, and its end marker is left out.
        let mut builder = tar::Builder::new(Vec::new());
        match target {
            Some(target) => builder.append_link(&mut header, path, target)?,
            None => builder.append_data(&mut header, path, io::empty())?,
        }
        self.out.write_all(builder.get_ref())
    }
}
