//! Deciding what a directory is, and proving that it belongs to the server that we logged in to.

pub mod configuration;

use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use tiptoe_api::event::Warning;

use self::configuration::Configuration;
use crate::host::io::dir::{Dir, Root};
use crate::postgres;
use crate::postgres::client::login::{self, Login};
use crate::postgres::client::session::{self, Session};
use crate::postgres::on_disk::control::Control;
use crate::postgres::on_disk::{files, recovery_settings};
use crate::reporting::error::{Failure, Reason, Result, unreadable};
use crate::repository::format::manifest::Tablespace;
use crate::repository::format::names::ClusterId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// Online if a server is running on the directory, else offline.
    Auto,
    /// Only a running cluster will do.
    Online,
    /// A stopped cluster or plain files; never log in.
    Offline,
}

#[derive(Clone, Debug)]
pub struct Address {
    /// `None` asks the server.
    pub path: Option<PathBuf>,
    /// What stands for `/`, for the path and for every link.
    pub root: PathBuf,
    pub mode: Mode,
}

pub struct Source {
    pub dir: Dir,
    /// `None` for plain files.
    pub cluster: Option<Cluster>,
    /// Empty unless it was opened for a backup of a running server.
    pub configuration: Configuration,
}

pub struct Cluster {
    pub major_version: u32,
    pub control: Control,
    pub running: bool,
}

const DATA_DIR_HINT: &str = "give the directory that `SHOW data_directory` reports on that server (in a policy, \
                             source.hostPath or source.dataDirectory)";

fn wrong_directory(path: &Path, cause: impl std::fmt::Display, hint: &str) -> Failure {
    Failure::new(Reason::WrongDataDirectory, format!("cannot back up {}: {cause}", path.display()), hint)
}

impl Source {
    /// The session is at rest, since nothing watches the WAL volume until the copy starts, and the store may keep a
    /// backup waiting for long before that.
    pub fn open_for_backup(address: &Address) -> Result<(Self, Option<Session>)> {
        let (mut source, session) = Self::open(address)?;
        if let Some(session) = &session {
            session.rest()?;
            session.leave_on_shutdown(follow(&source.dir, ".")?);
            source.configuration = configuration::gather(&source.dir, &session.server);
        }
        Ok((source, session))
    }

    /// A running cluster comes with a session, which already holds its WAL.
    pub fn open(address: &Address) -> Result<(Self, Option<Session>)> {
        let log_in = || Session::open(&Login::from_environment()?);
        let Some(path) = &address.path else {
            let session = log_in()?;
            let hint = "the data directory must lie on a volume that is mounted here (in a policy, a PVC or an \
                        allowed host path of the database's container)";
            let source = Self::inspect(address, &session.server.data_directory, hint)?;
            return source.attach(session);
        };
        let path = std::path::absolute(path).map_err(|error| unreadable(path, error))?;
        let source = Self::inspect(address, &path, DATA_DIR_HINT)?;
        let running = source.cluster.as_ref().is_some_and(|cluster| cluster.running);
        match address.mode {
            Mode::Offline if running => Err(wrong_directory(
                &path,
                "the cluster is running, or did not shut down cleanly",
                "stop it cleanly, or back it up online with a login",
            )),
            Mode::Offline => Ok((source, None)),
            // With a live server at hand, copying some other directory is a mistake that looks like a backup.
            Mode::Auto if !running => match login::is_configured().then(log_in) {
                None | Some(Err(Failure { reason: Reason::DatabaseUnreachable, .. })) => Ok((source, None)),
                Some(session) => session.and_then(|session| source.attach(session)).map_err(|failure| Failure {
                    hint: format!("{}; to copy this directory as it is, pass --mode offline", failure.hint),
                    ..failure
                }),
            },
            Mode::Auto | Mode::Online => source.attach(log_in()?),
        }
    }

    fn inspect(address: &Address, path: &Path, hint: &str) -> Result<Self> {
        let root = Root::open(&address.root).map_err(|error| unreadable(&address.root, error))?;
        let dir = root.resolve(path).map_err(|error| match error.kind() {
            std::io::ErrorKind::PermissionDenied => unreadable(path, error),
            _ => wrong_directory(path, error, hint),
        })?;
        let names = dir.list().map_err(|error| unreadable(path, error))?;
        if names.iter().all(|name| name == "lost+found") {
            return Err(wrong_directory(path, "it is empty", hint));
        }
        if !(names.contains(b"PG_VERSION") && names.contains(b"global")) {
            return Ok(Self { dir, cluster: None, configuration: Configuration::default() });
        }
        let version = dir.read_small("PG_VERSION").map_err(|error| unreadable(&path.join("PG_VERSION"), error))?;
        let major_version = String::from_utf8_lossy(&version).trim().split('.').next().and_then(|n| n.parse().ok());
        let major_version = major_version.ok_or_else(|| wrong_directory(path, "PG_VERSION holds no version", hint))?;
        postgres::check_version(major_version)?;
        let control = Control::read(&dir)?;
        let running = names.contains(b"postmaster.pid") || !control.cleanly_shut_down;
        let cluster = Some(Cluster { major_version, control, running });
        Ok(Self { dir, cluster, configuration: Configuration::default() })
    }

    fn attach(self, session: Session) -> Result<(Self, Option<Session>)> {
        let server = &session.server;
        let refuse = |cause: String| {
            let theirs = server.data_directory.display();
            let cause = format!("{cause}; the server at {} runs on {theirs}", server.address);
            Err(wrong_directory(self.dir.path(), cause, DATA_DIR_HINT))
        };
        let Some(cluster) = &self.cluster else { return refuse("it is not a PostgreSQL data directory".into()) };
        if cluster.control.system_id != server.system_id {
            return refuse(format!("its system identifier is {}, not {}", cluster.control.system_id, server.system_id));
        }
        // Standbys and restored copies share an identifier, but only one directory gets our slot.
        let slot = session.hold_wal()?;
        if !self.dir.follow("pg_replslot").is_ok_and(|slots| slots.contains(slot)) {
            return refuse("it is a standby or another copy of that cluster".into());
        }
        Ok((self, Some(session)))
    }

    pub fn cluster_id(&self) -> ClusterId {
        ClusterId::of(self.cluster.as_ref().map(|cluster| cluster.control.system_id))
    }

    /// A new identifier where another used to be is most often an empty database on a replaced disk.
    pub fn expect_cluster(&self, expected: &[ClusterId]) -> Result<()> {
        let found = self.cluster_id();
        let Some(first) = expected.first().filter(|_| !expected.contains(&found)) else { return Ok(()) };
        Err(Failure::new(
            Reason::SystemIdChanged,
            format!("{} holds a new cluster, {found}, where {first} used to be", self.dir.path().display()),
            format!(
                "if its data was lost, restore it; if this is intended, add \"{found}\" to the policy's source.acceptSystemIds"
            ),
        ))
    }

    /// `paths` are where the server sees volumes that are not mounted here.
    pub fn account_for_unmounted(&self, paths: &[PathBuf]) -> Result<Vec<Warning>> {
        let inside = paths.iter().filter_map(|path| Some((path, path.strip_prefix(self.dir.path()).ok()?)));
        let judge = |(path, relative): (&PathBuf, &Path)| {
            let cause = format!("{} lies on a volume that cannot be shared with the backup", path.display());
            if relative.starts_with("pg_wal") || files::is_essential(relative.as_os_str().as_encoded_bytes()) {
                return Err(Failure::new(
                    Reason::SourceUnreadable,
                    cause,
                    "use a PVC, or a host path under allowedHostPaths",
                ));
            }
            Ok(Warning::new("FileSkipped", format!("{cause}, and is left out")))
        };
        inside.map(judge).collect()
    }

    /// What a backup will lack, or may not be worth.
    pub fn warnings(&self, session: Option<&Session>) -> Vec<Warning> {
        let is_file = |name: &&str| {
            self.dir
                .stat_child(Path::new(name).as_os_str())
                .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file())
        };
        let mut outside = self.configuration.unreadable.clone();
        if session.is_none() && self.cluster.is_some() {
            outside.extend(
                [recovery_settings::CONF_PATH, "pg_hba.conf"].into_iter().filter(|it| !is_file(it)).map(String::from),
            );
        }
        let message = format!(
            "the backup does not hold {}, outside the data directory; keep a copy, and put it in a restored \
             directory without the settings that name the source's paths",
            outside.join(" or ")
        );
        let own = (!outside.is_empty()).then(|| Warning::new("ConfigurationOutside", message));
        own.into_iter().chain(session.into_iter().flat_map(|session| session.server.warnings.clone())).collect()
    }

    pub fn wal_dir(&self) -> Result<Dir> {
        follow(&self.dir, "pg_wal")
    }

    /// The tablespaces that lie outside `pg_tblspc`.
    pub fn tablespaces(&self) -> Result<Vec<Tablespace>> {
        if self.cluster.is_none() {
            return Ok(Vec::new());
        }
        let links = follow(&self.dir, "pg_tblspc")?;
        let names = links.list().map_err(|error| unreadable(links.path(), error))?;
        let tablespace = |name| {
            let target = links.read_link(name).ok()?;
            let location = if target.is_absolute() { target } else { links.follow(name).ok()?.path().to_owned() };
            let oid = name.to_str()?.parse().ok()?;
            let location = location.into_os_string().into_string().map_err(|it| session::not_utf8(it.display()));
            Some(location.map(|location| Tablespace { oid, location }))
        };
        names.iter().filter_map(tablespace).collect()
    }
}

impl Cluster {
    pub fn tablespace_version_dir(&self) -> String {
        files::tablespace_version_dir(self.major_version, self.control.catalog_version)
    }
}

/// Follows one of the links that a cluster may have: `pg_wal` or a tablespace.
pub fn follow(dir: &Dir, name: impl AsRef<Path>) -> Result<Dir> {
    let name = name.as_ref();
    dir.follow(name).map_err(|error| match dir.read_link(name.as_os_str()) {
        Ok(target) => Failure::new(
            Reason::SourceUnreadable,
            format!("cannot follow {} to {}: {error}", dir.path().join(name).display(), target.display()),
            "make that path readable here (in a policy, a volume of the database's container or source.extraHostPaths)",
        ),
        Err(_) => unreadable(&dir.path().join(name), error),
    })
}
