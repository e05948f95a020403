//! The one connection that holds a backup and its WAL.
//!
//! It holds WAL with a replication slot, which is usually a temporary one. Any SQL error drops a temporary slot, while
//! stopping the backup would still succeed. So every error here is final, and nothing optional runs on this connection.
//! Closing it releases everything.

mod backup_start;
mod backup_stop;
mod failures;
mod grants;
mod query;
mod server;
mod slot;
mod status;

use tokio::task::AbortHandle;
use tokio_postgres::Client;

pub use self::backup_start::CheckpointPace;
pub use self::backup_stop::StoppedBackup;
pub use self::failures::not_utf8;
use self::query::{Query, SET_UP_SESSION};
pub use self::server::ServerInfo;
pub use self::slot::SlotLifetime;
pub use self::status::WalProgress;
use super::login::{DatabaseConnection, Login};
use super::shutdown::ShutdownWatch;
use crate::concurrency::runtime;
use crate::host::io::dir::Dir;
use crate::host::random;
use crate::postgres::check_version;
use crate::reporting::error::Result;

/// This overrides whatever the role or the database has set, and skips the settings that the server is too old to know.
/// The idle timeout comes back on with a slot, in [`Session::hold_wal`].
const SESSION_SETTINGS_SQL: &str = "
    SELECT pg_catalog.set_config(name, value, false)
    FROM (VALUES ('search_path', 'pg_catalog'), ('statement_timeout', '0'), ('transaction_timeout', '0'),
                 ('lock_timeout', '0'), ('idle_session_timeout', '0'), ('client_connection_check_interval', '1s'))
         AS wanted (name, value)
    WHERE pg_catalog.current_setting(name, true) IS NOT NULL";

/// A connection to a supported server, as a role that may take backups.
pub struct Session {
    client: Client,
    /// Aborting this task closes the connection.
    socket_task: AbortHandle,
    /// This knows whether [`Self::close_on_shutdown`] has closed the session.
    pub shutdown_watch: ShutdownWatch,
    pub server: ServerInfo,
    /// The name of the session's replication slot, which need not exist yet.
    slot_name: String,
}

impl Session {
    /// Logs in, and checks the version and that the role has every grant that a backup needs.
    pub fn open(login: &Login) -> Result<Self> {
        let DatabaseConnection { client, socket_task } = login.connect(runtime::shared())?;
        Query::new(SET_UP_SESSION, SESSION_SETTINGS_SQL).execute(&client, &[])?;
        let major_version = server::fetch_major_version(&client)?;
        check_version(major_version)?;
        grants::check_grants(&client, major_version)?;
        let server = ServerInfo::fetch(&client, login.address(), major_version)?;
        let slot_name = format!("tiptoe_{}", random::hex::<8>());
        Ok(Self { client, socket_task, shutdown_watch: ShutdownWatch::default(), server, slot_name })
    }

    /// Has this session closed as soon as the server begins to shut down, whatever its owner is waiting for.
    pub fn close_on_shutdown(&self, data_dir: Dir) {
        self.shutdown_watch.start(data_dir, self.socket_task.clone());
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }
}
