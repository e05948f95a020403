//! What the source's own files say about it: whether it is a PostgreSQL cluster, and where its WAL and tablespaces are.
//!
//! The source is the directory that is backed up, or whose WAL is shipped. Nothing here asks a server.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::configuration::ExternalConfiguration;
use crate::host::io::dir::{Dir, Root};
use crate::postgres;
use crate::postgres::client::session;
use crate::postgres::on_disk::control::ControlFile;
use crate::postgres::on_disk::files;
use crate::reporting::error::{Failure, Reason, Result, unreadable};
use crate::repository::format::manifest::Tablespace;
use crate::repository::format::names::ClusterId;

/// An open directory that holds a PostgreSQL cluster or plain files.
pub struct Source {
    pub dir: Dir,
    /// This is `None` for plain files.
    pub cluster: Option<SourceCluster>,
    /// This is empty unless the source was opened for a backup of a running server.
    pub configuration: ExternalConfiguration,
}

/// A PostgreSQL cluster, as it was when its directory was opened.
pub struct SourceCluster {
    pub major_version: u32,
    pub control: ControlFile,
    /// A cluster that crashed counts as running too, since its files are not consistent without WAL.
    pub is_running: bool,
}

impl SourceCluster {
    /// The name of this cluster's own directory inside each tablespace, such as `PG_17_202406281`.
    pub fn tablespace_version_dir(&self) -> String {
        files::tablespace_version_dir(self.major_version, self.control.catalog_version)
    }
}

impl Source {
    /// Opens `path` as if `root` were `/`, and finds out what it holds. The user gets `hint` if it cannot be a source.
    pub(super) fn inspect(root: &Path, path: &Path, hint: &str) -> Result<Self> {
        let root = Root::open(root).map_err(|error| unreadable(root, error))?;
        let dir = root.resolve(path).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => unreadable(path, error),
            _ => wrong_directory(path, error, hint),
        })?;
        let names = dir.list().map_err(|error| unreadable(path, error))?;
        if names.iter().all(|name| name == "lost+found") {
            return Err(wrong_directory(path, "it is empty", hint));
        }

        let is_data_directory = names.contains(b"PG_VERSION") && names.contains(b"global");
        if !is_data_directory {
            return Ok(Self { dir, cluster: None, configuration: ExternalConfiguration::default() });
        }

        let version_file = dir.read_small("PG_VERSION").map_err(|error| unreadable(&path.join("PG_VERSION"), error))?;
        let Some(major_version) = parse_major_version(&version_file) else {
            return Err(wrong_directory(path, "PG_VERSION holds no version", hint));
        };
        postgres::check_version(major_version)?;
        let control = ControlFile::read(&dir)?;
        let is_running = names.contains(b"postmaster.pid") || !control.cleanly_shut_down;
        let cluster = SourceCluster { major_version, control, is_running };
        Ok(Self { dir, cluster: Some(cluster), configuration: ExternalConfiguration::default() })
    }

    /// Whether the source is a cluster that was running, or had crashed, when it was opened.
    pub fn is_running(&self) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| cluster.is_running)
    }

    /// The name under which a repository files this source's backups. All plain directories share one.
    pub fn cluster_id(&self) -> ClusterId {
        let system_id = self.cluster.as_ref().map(|cluster| cluster.control.system_id);
        ClusterId::from_system_id(system_id)
    }

    /// Opens `pg_wal`, which may be a link.
    pub fn wal_dir(&self) -> Result<Dir> {
        follow_link(&self.dir, "pg_wal")
    }

    /// Lists the tablespaces that lie outside `pg_tblspc`, as they are at this moment.
    pub fn tablespaces(&self) -> Result<Vec<Tablespace>> {
        if self.cluster.is_none() {
            return Ok(Vec::new());
        }
        let links = follow_link(&self.dir, "pg_tblspc")?;
        let names = links.list().map_err(|error| unreadable(links.path(), error))?;
        let mut tablespaces = Vec::new();
        for name in names.iter() {
            let Some(target) = absolute_link_target(&links, name) else { continue };
            let Some(oid) = name.to_str().and_then(|name| name.parse().ok()) else { continue };
            let location = target.into_os_string().into_string().map_err(|path| session::not_utf8(path.display()))?;
            tablespaces.push(Tablespace { oid, location });
        }
        Ok(tablespaces)
    }
}

/// Reads the contents of `PG_VERSION`, such as `17` or `9.6`.
fn parse_major_version(version_file: &[u8]) -> Option<u32> {
    let text = String::from_utf8_lossy(version_file);
    let major = text.trim().split('.').next()?;
    major.parse().ok()
}

/// Where the link `name` leads. This is `None` if it is no link, or is a relative one that cannot be followed.
fn absolute_link_target(dir: &Dir, name: &OsStr) -> Option<PathBuf> {
    let target = dir.read_link(name).ok()?;
    if target.is_absolute() {
        return Some(target);
    }
    let followed = dir.follow(name).ok()?;
    Some(followed.path().to_owned())
}

/// Opens a directory that a cluster may keep behind a link: `pg_wal` or a tablespace. If it is a link that cannot be
/// followed, the failure says where it leads.
pub fn follow_link(dir: &Dir, name: impl AsRef<Path>) -> Result<Dir> {
    let name = name.as_ref();
    let error = match dir.follow(name) {
        Ok(followed) => return Ok(followed),
        Err(error) => error,
    };
    let path = dir.path().join(name);
    let Ok(target) = dir.read_link(name.as_os_str()) else {
        return Err(unreadable(&path, error));
    };
    Err(Failure::new(
        Reason::SourceUnreadable,
        format!("cannot follow {} to {}: {error}", path.display(), target.display()),
        "make that path readable here (in a policy, a volume of the database's container or source.extraHostPaths)",
    ))
}

/// The failure for a directory that is not the one to back up.
pub(super) fn wrong_directory(path: &Path, cause: impl Display, hint: &str) -> Failure {
    Failure::new(Reason::WrongDataDirectory, format!("cannot back up {}: {cause}", path.display()), hint)
}
