//! Opening the source, which is the directory that is backed up or whose WAL is shipped, and logging in to its server.
//!
//! A session is only ever handed out with proof that its server runs on that very directory.

use std::path::Path;

use super::address::{SourceAddress, SourceMode};
use super::configuration;
use super::directory::{Source, follow_link, wrong_directory};
use crate::postgres::client::login::{self, Login};
use crate::postgres::client::session::Session;
use crate::reporting::error::{Failure, Reason, Result, unreadable};

const DATA_DIR_HINT: &str = "give the directory that `SHOW data_directory` reports on that server (in a policy, \
                             source.hostPath or source.dataDirectory)";
const MOUNT_HINT: &str = "the data directory must lie on a volume that is mounted here (in a policy, a PVC or an \
                          allowed host path of the database's container)";

/// A source, with a session on the server that runs on it.
pub struct OpenedSource {
    pub source: Source,
    /// This is `None` for a stopped cluster or plain files.
    pub session: Option<Session>,
}

impl OpenedSource {
    /// Opens the source. A running cluster comes with a session, whose temporary slot already holds the server's WAL.
    pub fn open(address: &SourceAddress) -> Result<Self> {
        let Some(path) = &address.path else {
            return Self::open_servers_directory(&address.root);
        };
        let path = std::path::absolute(path).map_err(|error| unreadable(path, error))?;
        let source = Source::inspect(&address.root, &path, DATA_DIR_HINT)?;
        match address.mode {
            SourceMode::Offline if source.is_running() => Err(wrong_directory(
                &path,
                "the cluster is running, or did not shut down cleanly",
                "stop it cleanly, or back it up online with a login",
            )),
            SourceMode::Offline => Ok(Self::offline(source)),
            SourceMode::Auto if !source.is_running() => Self::offline_unless_a_server_answers(source),
            SourceMode::Auto | SourceMode::Online => Self::online(source, log_in()?),
        }
    }

    /// Opens the source, and collects the configuration files that a running server keeps outside it.
    ///
    /// The session holds no WAL yet, since nothing watches the WAL volume until the copy starts, and the store may keep
    /// a backup waiting for long before that. It closes by itself if the server begins to shut down.
    pub fn open_for_backup(address: &SourceAddress) -> Result<Self> {
        let Self { mut source, session } = Self::open(address)?;
        if let Some(session) = &session {
            session.stop_holding_wal()?;
            session.close_on_shutdown(follow_link(&source.dir, ".")?);
            source.configuration = configuration::collect(&source.dir, &session.server);
        }
        Ok(Self { source, session })
    }

    /// Logs in first, and opens the data directory that the server reports.
    fn open_servers_directory(root: &Path) -> Result<Self> {
        let session = log_in()?;
        let source = Source::inspect(root, &session.server.data_directory, MOUNT_HINT)?;
        Self::online(source, session)
    }

    fn offline(source: Source) -> Self {
        Self { source, session: None }
    }

    /// With a live server at hand, copying some other directory is a mistake that looks like a backup. So a directory
    /// on which no server seems to run is taken as it is only if there is no login, or the login reaches no server.
    fn offline_unless_a_server_answers(source: Source) -> Result<Self> {
        if !login::is_configured() {
            return Ok(Self::offline(source));
        }
        let opened = match log_in() {
            Ok(session) => Self::online(source, session),
            Err(failure) if failure.reason == Reason::DatabaseUnreachable => return Ok(Self::offline(source)),
            Err(failure) => Err(failure),
        };
        opened.map_err(|failure| Failure {
            hint: format!("{}; to copy this directory as it is, pass --mode offline", failure.hint),
            ..failure
        })
    }

    /// Pairs the source with the session, after proving that the session's server runs on it.
    fn online(source: Source, session: Session) -> Result<Self> {
        let Some(cluster) = &source.cluster else {
            return Err(not_the_servers_directory(&source, &session, "it is not a PostgreSQL data directory"));
        };
        if cluster.control.system_id != session.server.system_id {
            let cause =
                format!("its system identifier is {}, not {}", cluster.control.system_id, session.server.system_id);
            return Err(not_the_servers_directory(&source, &session, &cause));
        }
        // Standbys and restored copies share an identifier, but only one directory gets our slot.
        let slot_name = session.hold_wal()?;
        let has_our_slot = source.dir.follow("pg_replslot").is_ok_and(|slots| slots.contains(slot_name));
        if !has_our_slot {
            let cause = "it is a standby or another copy of that cluster";
            return Err(not_the_servers_directory(&source, &session, cause));
        }
        Ok(Self { source, session: Some(session) })
    }
}

/// Logs in with the `PG*` environment variables.
fn log_in() -> Result<Session> {
    Session::open(&Login::from_environment()?)
}

fn not_the_servers_directory(source: &Source, session: &Session, cause: &str) -> Failure {
    let server = &session.server;
    let cause = format!("{cause}; the server at {} runs on {}", server.address, server.data_directory.display());
    wrong_directory(source.dir.path(), cause, DATA_DIR_HINT)
}
