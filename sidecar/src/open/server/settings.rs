//! The configuration of a private server. None of the source's own applies, so the copy neither archives, nor
//! subscribes, nor vacuums, nor runs a background worker such as a job scheduler.

use std::path::Path;

use crate::postgres::on_disk::capacity::{self, CapacitySettings};
use crate::postgres::on_disk::configuration::quote;

pub const SETTINGS_NAME: &str = "postgresql.conf";
pub const HBA_NAME: &str = "pg_hba.conf";
pub const IDENT_NAME: &str = "pg_ident.conf";
pub const DEFAULT_PORT: u16 = 5432;

/// Only the server's user and root can reach the socket. Over TCP, each role has the password that it had on the source.
/// `md5` takes SCRAM passwords too.
pub const HBA: &str = "local all all trust
local replication all trust
host all all all md5
host replication all all md5
";

/// What differs from one private server to another.
#[derive(Clone, Default)]
pub struct ServerSettings {
    pub is_writable: bool,
    /// Where it listens beside its socket.
    pub tcp: Option<TcpAddress>,
    /// The least that recovery needs, beyond what `pg_control` says.
    pub capacity: CapacitySettings,
    /// Lines of the form `name=value`, which outrank all others.
    pub overrides: Vec<String>,
}

#[derive(Clone)]
pub struct TcpAddress {
    /// As `listen_addresses` takes them.
    pub hosts: String,
    pub port: u16,
}

impl ServerSettings {
    pub fn port(&self) -> u16 {
        self.tcp.as_ref().map_or(DEFAULT_PORT, |tcp| tcp.port)
    }

    /// The text of the server's configuration file. `run_dir` holds that file and the socket.
    pub fn file_text(&self, run_dir: &Path, major_version: u32, libraries: &[String]) -> String {
        let path_of = |name: &str| quote(&run_dir.join(name).to_string_lossy());
        let listen_address = self.tcp.as_ref().map_or("", |tcp| &tcp.hosts);
        let lines = [
            format!("hba_file = {}", path_of(HBA_NAME)),
            format!("ident_file = {}", path_of(IDENT_NAME)),
            format!("unix_socket_directories = {}", quote(&run_dir.to_string_lossy())),
            format!("listen_addresses = {}", quote(listen_address)),
            format!("port = {}", self.port()),
            format!("shared_preload_libraries = {}", quote(&libraries.join(","))),
            format!("default_transaction_read_only = {}", !self.is_writable),
        ];
        let mut text = capacity::as_config_lines(self.capacity.nonzero()) + &lines.join("\n");
        // Later lines win, so this takes back the source's number of workers.
        text += "
max_worker_processes = 0
max_logical_replication_workers = 0
autovacuum = off
fsync = off
huge_pages = off
lc_messages = 'C'
wal_recycle = off
wal_init_zero = off
";
        if major_version >= 17 && !self.is_writable {
            // A trigger on login would try to write, and so keep everyone out.
            text += "event_triggers = off\n";
        }
        text
    }
}
