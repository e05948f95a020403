//! Walking the source in the index's order, by the rules that fit its kind.
//!
//! Under a running server, what vanishes is skipped: WAL replay accounts for it. Anything else that
//! cannot be read is an error, never a gap in the backup.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

use rustix::fs::{FileType, Stat};
use tiptoe_api::event::Warning;

use crate::host::io::dir::{Dir, Names};
use crate::postgres::on_disk::files::{self, Treatment};
use crate::postgres::on_disk::{backup_manifest, recovery_settings};
use crate::reporting::error::{Failure, Reason, Result, unreadable};
use crate::repository::format::manifest::MAX_ENTRIES;
use crate::repository::format::path::RelPath;
use crate::repository::format::record::{Entry, Kind, MAX_FILE_BYTES};
use crate::source::{self, Cluster, Source};

/// A restore puts the target's own path in front, and Linux takes 4,096 bytes in all.
const MAX_PATH_BYTES: usize = 3072;
/// Each level holds a descriptor and some stack.
const MAX_DEPTH: usize = 256;

pub struct Walk<'a> {
    source: &'a Source,
    /// Gets each entry with the directory that holds it.
    visit: &'a mut dyn FnMut(&Arc<Dir>, Entry) -> Result<()>,
    warn: &'a dyn Fn(Warning),
    entries: u64,
}

pub fn walk(
    source: &Source,
    warn: &dyn Fn(Warning),
    visit: &mut dyn FnMut(&Arc<Dir>, Entry) -> Result<()>,
) -> Result<()> {
    let top = Arc::new(source::follow(&source.dir, ".")?);
    let mut walk = Walk { source, visit, warn, entries: 0 };
    walk.emit_directory(&top, &RelPath::default(), Kind::Directory)?;
    walk.children(&top, &RelPath::default())
}

/// `None` if it is gone.
pub fn unless_vanished<T>(result: io::Result<T>, dir: &Dir, name: &OsStr) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|error| unreadable(&dir.path().join(name), error)),
    }
}

fn refuse(dir: &Dir, name: &OsStr, cause: &str, hint: &str) -> Failure {
    let message = format!("cannot back up {}: {cause}", dir.path().join(name).display());
    Failure::new(Reason::SourceUnreadable, message, hint)
}

impl<'a> Walk<'a> {
    fn cluster(&self) -> Option<&'a Cluster> {
        self.source.cluster.as_ref()
    }

    fn running(&self) -> Option<&'a Cluster> {
        self.cluster().filter(|cluster| cluster.running)
    }

    fn emit(&mut self, dir: &Arc<Dir>, path: &RelPath, kind: Kind, stat: &Stat) -> Result<()> {
        (self.visit)(dir, Entry { path: path.clone(), kind, attributes: stat.into() })
    }

    fn emit_directory(&mut self, dir: &Arc<Dir>, path: &RelPath, kind: Kind) -> Result<()> {
        self.emit(dir, path, kind, &dir.stat().map_err(|error| unreadable(dir.path(), error))?)
    }

    fn children(&mut self, dir: &Arc<Dir>, path: &RelPath) -> Result<()> {
        let Some(names) = unless_vanished(dir.list(), dir, OsStr::new(""))? else { return Ok(()) };
        if self.cluster().is_none() && names.contains(b"postmaster.pid") && names.contains(b"PG_VERSION") {
            let message = format!("cannot copy {} as plain files: PostgreSQL is running on it", dir.path().display());
            return Err(Failure::new(
                Reason::WrongDataDirectory,
                message,
                "back up that directory itself, with a login",
            ));
        }
        self.entries += names.iter().count() as u64;
        let refuse_here = |cause: String| Err(refuse(dir, "".as_ref(), &cause, "move some out of the directory"));
        if self.entries > MAX_ENTRIES {
            return refuse_here(format!("with it there are over {MAX_ENTRIES} files"));
        }
        if path.as_bytes().split(|byte| *byte == b'/').count() > MAX_DEPTH {
            return refuse_here(format!("it lies over {MAX_DEPTH} directories deep"));
        }
        for name in names.iter() {
            let too_long = || refuse(dir, name, "the path is too long", &format!("keep to {MAX_PATH_BYTES} bytes"));
            let child = path.join(name).filter(|it| it.as_bytes().len() <= MAX_PATH_BYTES).ok_or_else(too_long)?;
            match self.treatment(path, name, &names) {
                Treatment::Omit => {}
                _ if self.source.configuration.files.contains_key(&child) => {}
                Treatment::EmptyDirectory => self.emptied(dir, &child)?,
                Treatment::Copy => self.child(dir, &child)?,
            }
        }
        Ok(())
    }

    fn treatment(&self, parent: &RelPath, name: &OsStr, siblings: &Names) -> Treatment {
        match self.cluster() {
            // It belongs to the file system, and only root may read it.
            _ if name == "lost+found" && (parent.is_root() || self.cluster().is_some()) => Treatment::Omit,
            Some(cluster) if cluster.running => files::treatment(parent.as_bytes(), name.as_bytes(), siblings),
            // No recovery follows a clean stop, so unlogged tables, slots and WAL are all kept.
            Some(_) if parent.is_root() && name == backup_manifest::NAME => Treatment::Omit,
            _ => Treatment::Copy,
        }
    }

    fn emptied(&mut self, dir: &Arc<Dir>, path: &RelPath) -> Result<()> {
        self.emit_directory(dir, path, Kind::Directory)?;
        if let Some(cluster) = self.running().filter(|_| path.name() == "pg_wal") {
            for name in files::wal_subdirectories(cluster.major_version) {
                self.emit_directory(dir, &RelPath::known(&format!("pg_wal/{name}")), Kind::Directory)?;
            }
        }
        Ok(())
    }

    fn child(&mut self, dir: &Arc<Dir>, path: &RelPath) -> Result<()> {
        let name = path.name();
        let Some(stat) = unless_vanished(dir.stat_child(name), dir, name)? else { return Ok(()) };
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile if stat.st_size as u64 > MAX_FILE_BYTES => {
                Err(refuse(dir, name, "it is larger than 32 TiB", "move it out of the directory"))
            }
            FileType::RegularFile => self.emit(dir, path, Kind::File { bytes: stat.st_size as u64 }, &stat),
            FileType::Directory if self.is_tablespace_seen_twice(dir, path)? => Ok(()),
            FileType::Directory => match unless_vanished(dir.child(name), dir, name)? {
                Some(child) => self.descend(child, path),
                None => Ok(()),
            },
            FileType::Symlink => self.link(dir, path, &stat),
            _ => {
                (self.warn)(Warning::new("FileSkipped", format!("{path} is a socket, pipe or device, and is skipped")));
                Ok(())
            }
        }
    }

    fn descend(&mut self, dir: Dir, path: &RelPath) -> Result<()> {
        let dir = Arc::new(dir);
        self.emit_directory(&dir, path, Kind::Directory)?;
        self.children(&dir, path)
    }

    /// A tablespace that someone put inside the data directory is stored through its link alone.
    fn is_tablespace_seen_twice(&self, dir: &Dir, path: &RelPath) -> Result<bool> {
        if self.cluster().is_none_or(|cluster| path.name() != cluster.tablespace_version_dir().as_str()) {
            return Ok(false);
        }
        let leads_here = |location: &str| self.source.dir.follow(location).is_ok_and(|to| to.path() == dir.path());
        Ok(self.source.tablespaces()?.iter().any(|tablespace| leads_here(&tablespace.location)))
    }

    fn link(&mut self, dir: &Arc<Dir>, path: &RelPath, stat: &Stat) -> Result<()> {
        let name = path.name();
        let is_oid = name.to_str().is_some_and(|name| name.parse::<u32>().is_ok());
        match self.cluster() {
            Some(cluster) if path.parent() == b"pg_tblspc" && is_oid => self.tablespace(cluster, dir, path),
            Some(_) if path.as_bytes() == b"pg_wal" => self.descend(source::follow(dir, name)?, path),
            Some(_) if files::is_essential(path.as_bytes()) => Err(refuse(
                dir,
                name,
                "it is a symbolic link, so the backup would lack what it leads to",
                "mount the storage there instead, or use a tablespace",
            )),
            // A restore writes that file, and never through a link.
            Some(cluster) if cluster.running || path.as_bytes() == recovery_settings::AUTO_CONF_PATH.as_bytes() => {
                (self.warn)(Warning::new("FileSkipped", format!("{path} is a symbolic link, and is skipped")));
                Ok(())
            }
            _ => match unless_vanished(dir.read_link(name), dir, name)? {
                Some(target) => {
                    self.emit(dir, path, Kind::Symlink { target: target.into_os_string().into_vec() }, stat)
                }
                None => Ok(()),
            },
        }
    }

    fn tablespace(&mut self, cluster: &Cluster, links: &Dir, path: &RelPath) -> Result<()> {
        let location = Arc::new(source::follow(links, path.name())?);
        let name = cluster.tablespace_version_dir();
        // Its absence means an unmounted volume, and a backup without the tablespace's tables.
        let ours = location.child(name.as_ref()).map_err(|error| unreadable(&location.path().join(&name), error))?;
        self.emit_directory(&location, path, Kind::Tablespace)?;
        self.descend(ours, &RelPath::known(&format!("{path}/{name}")))
    }
}
