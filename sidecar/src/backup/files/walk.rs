//! Walking the source, the directory that is backed up, to find the entries that belong in a backup.
//!
//! The entries come in the order of a backup's index: depth first, and sorted by name. Which ones belong depends on
//! whether the source is a running cluster, a stopped one, or plain files. What vanishes meanwhile is skipped; under a
//! running server, WAL replay accounts for it. Anything else that cannot be read is an error, never a gap in the backup.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

use rustix::fs::{FileType, Stat};
use tiptoe_api::event::Warning;

use crate::host::io::dir::{Dir, Names};
use crate::postgres::on_disk::files::{self, BackupInclusion};
use crate::postgres::on_disk::{backup_manifest, recovery_settings};
use crate::reporting::error::{Failure, Reason, Result, unreadable};
use crate::repository::format::manifest::MAX_ENTRIES;
use crate::repository::format::path::RelPath;
use crate::repository::format::record::{Entry, EntryKind, MAX_FILE_BYTES};
use crate::source::{Source, SourceCluster, follow_link};

/// A restore puts its own directory's path in front, and Linux takes 4,096 bytes in all.
const MAX_PATH_BYTES: usize = 3072;
/// Each level of directories holds a file descriptor and some stack.
const MAX_DEPTH: usize = 256;

/// Calls `visit` for each entry, with the open directory that holds it. A directory comes with itself, unless it is
/// stored without its contents.
pub fn walk_source(
    source: &Source,
    warn: &dyn Fn(Warning),
    visit: &mut dyn FnMut(&Arc<Dir>, Entry) -> Result<()>,
) -> Result<()> {
    let top = follow_link(&source.dir, ".")?;
    let mut walker = SourceWalker { source, visit, warn, names_seen: 0 };
    walker.walk_directory(top, &RelPath::default())
}

/// Turns the result of an operation on `name` in `dir` into `None` if that file is gone, and any other error into a
/// failure that names the file.
pub fn unless_vanished<T>(result: io::Result<T>, dir: &Dir, name: &OsStr) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unreadable(&dir.path().join(name), error)),
    }
}

/// In the methods of this type, `path` is an entry's path in the backup, and `parent_dir` the directory that holds it.
struct SourceWalker<'a> {
    source: &'a Source,
    visit: &'a mut dyn FnMut(&Arc<Dir>, Entry) -> Result<()>,
    warn: &'a dyn Fn(Warning),
    /// How many names were listed so far, including those that are left out.
    names_seen: u64,
}

impl<'a> SourceWalker<'a> {
    /// This is `None` for plain files.
    fn cluster(&self) -> Option<&'a SourceCluster> {
        self.source.cluster.as_ref()
    }

    fn visit_entry(&mut self, dir: &Arc<Dir>, path: &RelPath, kind: EntryKind, stat: &Stat) -> Result<()> {
        (self.visit)(dir, Entry { path: path.clone(), kind, attributes: stat.into() })
    }

    /// Visits a directory or a tablespace at `path`, with the owner and mode that `dir` has.
    fn visit_directory(&mut self, dir: &Arc<Dir>, path: &RelPath, kind: EntryKind) -> Result<()> {
        let stat = dir.stat().map_err(|error| unreadable(dir.path(), error))?;
        self.visit_entry(dir, path, kind, &stat)
    }

    /// Visits `dir`, and then all that lies under it.
    fn walk_directory(&mut self, dir: Dir, path: &RelPath) -> Result<()> {
        let dir = Arc::new(dir);
        self.visit_directory(&dir, path, EntryKind::Directory)?;

        let Some(names) = unless_vanished(dir.list(), &dir, OsStr::new(""))? else { return Ok(()) };
        self.refuse_running_server_among_plain_files(&dir, &names)?;
        self.names_seen += names.iter().count() as u64;
        self.check_count_and_depth(&dir, path)?;

        for name in names.iter() {
            let child_path = child_path(&dir, path, name)?;
            // A collected configuration file takes the place of whatever lies at its path.
            if self.source.configuration.files.contains_key(&child_path) {
                continue;
            }
            match self.treatment(path, name, &names) {
                BackupInclusion::Omit => {}
                BackupInclusion::EmptyDirectory => self.visit_as_empty_directory(&dir, &child_path)?,
                BackupInclusion::Copy => self.walk_entry(&dir, &child_path)?,
            }
        }
        Ok(())
    }

    /// A copy of a running server's files, without its WAL, would not be consistent.
    fn refuse_running_server_among_plain_files(&self, dir: &Dir, names: &Names) -> Result<()> {
        if self.cluster().is_none() && names.contains(b"postmaster.pid") && names.contains(b"PG_VERSION") {
            let message = format!("cannot copy {} as plain files: PostgreSQL is running on it", dir.path().display());
            let hint = "back up that directory itself, with a login";
            return Err(Failure::new(Reason::WrongDataDirectory, message, hint));
        }
        Ok(())
    }

    fn check_count_and_depth(&self, dir: &Dir, path: &RelPath) -> Result<()> {
        let depth = path.as_bytes().split(|byte| *byte == b'/').count();
        let cause = if self.names_seen > MAX_ENTRIES {
            format!("with it there are over {MAX_ENTRIES} files")
        } else if depth > MAX_DEPTH {
            format!("it lies over {MAX_DEPTH} directories deep")
        } else {
            return Ok(());
        };
        Err(cannot_back_up(dir, OsStr::new(""), &cause, "move some out of the directory"))
    }

    /// Decides whether `name`, which lies among `siblings` in the directory at `parent`, is copied.
    fn treatment(&self, parent: &RelPath, name: &OsStr, siblings: &Names) -> BackupInclusion {
        // `lost+found` belongs to the file system, and only root may read it.
        let may_be_top_of_volume = parent.is_root() || self.cluster().is_some();
        if name == "lost+found" && may_be_top_of_volume {
            return BackupInclusion::Omit;
        }
        let Some(cluster) = self.cluster() else { return BackupInclusion::Copy };
        if cluster.is_running {
            return files::inclusion_in_online_backup(parent.as_bytes(), name.as_bytes(), siblings);
        }
        // No recovery follows a clean stop, so unlogged tables, slots and WAL are all kept.
        let is_backup_manifest = parent.is_root() && name == backup_manifest::NAME;
        if is_backup_manifest { BackupInclusion::Omit } else { BackupInclusion::Copy }
    }

    /// Visits a directory whose contents are left out. `pg_wal` keeps the subdirectories that a server expects in it.
    fn visit_as_empty_directory(&mut self, parent_dir: &Arc<Dir>, path: &RelPath) -> Result<()> {
        self.visit_directory(parent_dir, path, EntryKind::Directory)?;
        if let Some(cluster) = self.cluster()
            && cluster.is_running
            && path.name() == "pg_wal"
        {
            for name in files::wal_subdirectories(cluster.major_version) {
                self.visit_directory(parent_dir, &RelPath::known(&format!("pg_wal/{name}")), EntryKind::Directory)?;
            }
        }
        Ok(())
    }

    /// Looks at what type of file `path` is, and visits it and whatever lies under it.
    fn walk_entry(&mut self, parent_dir: &Arc<Dir>, path: &RelPath) -> Result<()> {
        let name = path.name();
        let Some(stat) = unless_vanished(parent_dir.stat_child(name), parent_dir, name)? else { return Ok(()) };
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => self.visit_file(parent_dir, path, &stat),
            FileType::Directory => self.walk_subdirectory(parent_dir, path),
            FileType::Symlink => self.walk_link(parent_dir, path, &stat),
            _ => {
                self.warn_of_skipped(path, "a socket, pipe or device");
                Ok(())
            }
        }
    }

    fn warn_of_skipped(&self, path: &RelPath, what_it_is: &str) {
        (self.warn)(Warning::new("FileSkipped", format!("{path} is {what_it_is}, and is skipped")));
    }

    fn visit_file(&mut self, parent_dir: &Arc<Dir>, path: &RelPath, stat: &Stat) -> Result<()> {
        let bytes = stat.st_size as u64;
        if bytes > MAX_FILE_BYTES {
            let hint = "move it out of the directory";
            return Err(cannot_back_up(parent_dir, path.name(), "it is larger than 32 TiB", hint));
        }
        self.visit_entry(parent_dir, path, EntryKind::File { bytes }, stat)
    }

    fn walk_subdirectory(&mut self, parent_dir: &Dir, path: &RelPath) -> Result<()> {
        // A tablespace that someone has put inside the data directory is stored through its link alone.
        if self.is_tablespace_contents(parent_dir, path)? {
            return Ok(());
        }
        let name = path.name();
        let Some(dir) = unless_vanished(parent_dir.child(name), parent_dir, name)? else { return Ok(()) };
        self.walk_directory(dir, path)
    }

    /// Whether `path` is this cluster's own directory inside one of its tablespaces.
    fn is_tablespace_contents(&self, parent_dir: &Dir, path: &RelPath) -> Result<bool> {
        let Some(cluster) = self.cluster() else { return Ok(false) };
        if path.name() != cluster.tablespace_version_dir().as_str() {
            return Ok(false);
        }
        for tablespace in self.source.tablespaces()? {
            let location = self.source.dir.follow(tablespace.location.as_str());
            if location.is_ok_and(|location| location.path() == parent_dir.path()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Follows the links that PostgreSQL knows of, to tablespaces and to `pg_wal`. No other link is ever followed.
    fn walk_link(&mut self, parent_dir: &Arc<Dir>, path: &RelPath, stat: &Stat) -> Result<()> {
        let Some(cluster) = self.cluster() else { return self.visit_link(parent_dir, path, stat) };
        let name = path.name();
        let is_oid = name.to_str().is_some_and(|name| name.parse::<u32>().is_ok());
        if path.parent() == b"pg_tblspc" && is_oid {
            return self.walk_tablespace(cluster, parent_dir, path);
        }
        if path.as_bytes() == b"pg_wal" {
            return self.walk_directory(follow_link(parent_dir, name)?, path);
        }
        if files::is_essential(path.as_bytes()) {
            let cause = "it is a symbolic link, so the backup would lack what it leads to";
            return Err(cannot_back_up(
                parent_dir,
                name,
                cause,
                "mount the storage there instead, or use a tablespace",
            ));
        }
        // A restore writes `postgresql.auto.conf`, and never through a link.
        let is_auto_conf = path.as_bytes() == recovery_settings::AUTO_CONF_PATH.as_bytes();
        if cluster.is_running || is_auto_conf {
            self.warn_of_skipped(path, "a symbolic link");
            return Ok(());
        }
        self.visit_link(parent_dir, path, stat)
    }

    /// Visits a link as the link that it is.
    fn visit_link(&mut self, parent_dir: &Arc<Dir>, path: &RelPath, stat: &Stat) -> Result<()> {
        let name = path.name();
        let Some(target) = unless_vanished(parent_dir.read_link(name), parent_dir, name)? else { return Ok(()) };
        let kind = EntryKind::Symlink { target: target.into_os_string().into_vec() };
        self.visit_entry(parent_dir, path, kind, stat)
    }

    /// Visits the tablespace that the link at `path` leads to, and walks this cluster's own directory inside it.
    fn walk_tablespace(&mut self, cluster: &SourceCluster, parent_dir: &Dir, path: &RelPath) -> Result<()> {
        let location = Arc::new(follow_link(parent_dir, path.name())?);
        let version_dir_name = cluster.tablespace_version_dir();
        // If that directory is absent, the volume is not mounted, and the backup would lack the tablespace's tables.
        let version_dir = location
            .child(version_dir_name.as_ref())
            .map_err(|error| unreadable(&location.path().join(&version_dir_name), error))?;
        self.visit_directory(&location, path, EntryKind::Tablespace)?;
        self.walk_directory(version_dir, &RelPath::known(&format!("{path}/{version_dir_name}")))
    }
}

/// The path in the backup of `name`, which lies in `dir` at `dir_path`. Fails if it is too long to restore.
fn child_path(dir: &Dir, dir_path: &RelPath, name: &OsStr) -> Result<RelPath> {
    match dir_path.join(name) {
        Some(path) if path.as_bytes().len() <= MAX_PATH_BYTES => Ok(path),
        _ => Err(cannot_back_up(dir, name, "the path is too long", &format!("keep to {MAX_PATH_BYTES} bytes"))),
    }
}

fn cannot_back_up(dir: &Dir, name: &OsStr, cause: &str, hint: &str) -> Failure {
    let message = format!("cannot back up {}: {cause}", dir.path().join(name).display());
    Failure::new(Reason::SourceUnreadable, message, hint)
}
