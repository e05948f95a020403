//! The one connection that holds a backup and its WAL.
//!
//! Any SQL error drops a temporary slot, while stopping the backup would still succeed. So every
//! error here is final, and nothing optional runs on this connection. Closing it releases everything.

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use tiptoe_api::event::Warning;
use tokio::task::AbortHandle;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row};

use super::login::{Connection, Login};
use super::shutdown::Departure;
use crate::concurrency::runtime;
use crate::host::random;
use crate::postgres::lsn::{Lsn, Timeline};
use crate::postgres::on_disk::configuration::MainFiles;
use crate::reporting::error::{Failure, Reason, Result, chain};

pub(crate) const QUERY_TIMEOUT: Duration = Duration::from_secs(120);

/// The idle timeout comes back on with a slot, in [`Session::hold_wal`].
const SETTINGS: &str = "
    SELECT pg_catalog.set_config(name, value, false)
    FROM (VALUES ('search_path', 'pg_catalog'), ('statement_timeout', '0'), ('transaction_timeout', '0'),
                 ('lock_timeout', '0'), ('idle_session_timeout', '0'), ('client_connection_check_interval', '1s'))
         AS wanted (name, value)
    WHERE pg_catalog.current_setting(name, true) IS NOT NULL";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Checkpoint {
    /// Wait for a checkpoint at the server's usual pace.
    Spread,
    /// Ask for one at once, with a burst of writes.
    Fast,
}

#[derive(Clone)]
pub struct Server {
    pub address: String,
    pub major_version: u32,
    pub system_id: u64,
    pub standby: bool,
    pub started_at: Timestamp,
    pub summarizes_wal: bool,
    pub data_directory: PathBuf,
    pub configuration_files: MainFiles,
    pub warnings: Vec<Warning>,
}

pub struct Stopped {
    pub lsn: Lsn,
    pub label: String,
    pub tablespace_map: String,
}

pub struct Session {
    pub(crate) client: Client,
    pub(crate) closer: AbortHandle,
    pub departure: Departure,
    pub server: Server,
    pub(crate) slot: String,
}

impl Session {
    /// Logs in, and checks the version and that the role has every grant that a backup needs.
    pub fn open(login: &Login) -> Result<Self> {
        let Connection { client, closer } = login.connect(runtime::shared())?;
        query(&client, "set up the session", SETTINGS, &[], QUERY_TIMEOUT)?;
        let one = |sql| query_one(&client, "ask the server about itself", sql, &[], QUERY_TIMEOUT);
        let major_version = one("SELECT current_setting('server_version_num')::int / 10000")?.get::<_, i32>(0) as u32;
        crate::postgres::check_version(major_version)?;
        check_grants(&client, major_version)?;
        let row = one("SELECT system_identifier, pg_is_in_recovery(), pg_postmaster_start_time(),
                              current_setting('data_directory'),
                              ARRAY[current_setting('config_file'), current_setting('hba_file'),
                                    current_setting('ident_file')],
                              NOT EXISTS (SELECT FROM pg_stat_wal_receiver) OR
                                  pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn() AND
                                  pg_last_xact_replay_timestamp() < now() - interval '10 min',
                              coalesce(pg_last_xact_replay_timestamp()::text, 'before it started'),
                              coalesce(current_setting('summarize_wal', true), 'off')::bool
                       FROM pg_control_system()")?;
        let paths = row.try_get::<_, String>(3).and_then(|dir| Ok((dir, row.try_get::<_, Vec<String>>(4)?)));
        let (data_directory, files) = paths.map_err(|_| not_utf8("the data directory's path"))?;
        let [settings, hba, ident] = [0, 1, 2].map(|position| PathBuf::from(&files[position]));
        let (standby, mut warnings) = (row.get(1), Vec::new());
        if standby && row.get::<_, Option<bool>>(5) == Some(true) {
            let last: &str = row.get(6);
            let message =
                format!("this standby is not streaming or is far behind; its last transaction is from {last}");
            warnings.push(Warning::new("StandbyBehind", message));
        }
        let server = Server {
            address: login.address(),
            major_version,
            system_id: row.get::<_, i64>(0) as u64,
            standby,
            started_at: row.get::<_, std::time::SystemTime>(2).try_into().unwrap_or_default(),
            summarizes_wal: row.get(7),
            warnings,
            data_directory: data_directory.into(),
            configuration_files: MainFiles { settings, hba, ident },
        };
        let slot = format!("tiptoe_{}", random::hex::<8>());
        Ok(Self { client, closer, departure: Departure::default(), server, slot })
    }

    /// Does not wait for the server's own archiver: the backup carries its WAL.
    pub fn stop_backup(&self) -> Result<Stopped> {
        let sql = match self.server.major_version {
            14 => "SELECT lsn::text, labelfile, coalesce(spcmapfile, '') FROM pg_stop_backup(false, false)",
            _ => "SELECT lsn::text, labelfile, coalesce(spcmapfile, '') FROM pg_backup_stop(false)",
        };
        let row = query_one(&self.client, "stop the backup", sql, &[], QUERY_TIMEOUT)?;
        let tablespace_map = row.try_get(2).map_err(|_| not_utf8("a tablespace's path"))?;
        Ok(Stopped { lsn: lsn(&row)?, label: row.get(1), tablespace_map })
    }

    /// The server's time, but never before a commit that it has replayed: a standby's clock may lag its primary's.
    pub fn now(&self) -> Result<Timestamp> {
        let sql = "SELECT greatest(clock_timestamp(), pg_last_xact_replay_timestamp())";
        let row = query_one(&self.client, "ask for the time", sql, &[], QUERY_TIMEOUT)?;
        Ok(row.get::<_, std::time::SystemTime>(0).try_into().unwrap_or_default())
    }
}

impl Stopped {
    fn label_field(&self, name: &str) -> Option<&str> {
        self.label.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn start_timeline(&self) -> Option<Timeline> {
        self.label_field("START TIMELINE")?.parse().ok().map(Timeline)
    }
}

fn check_grants(client: &Client, major_version: u32) -> Result<()> {
    let functions = match major_version {
        14 => ["pg_start_backup(text, boolean, boolean)", "pg_stop_backup(boolean, boolean)"],
        _ => ["pg_backup_start(text, boolean)", "pg_backup_stop(boolean)"],
    };
    let sql = "SELECT quote_ident(rolname), quote_ident(current_database()), rolsuper OR rolreplication,
                      pg_has_role('pg_read_all_settings', 'USAGE'),
                      has_function_privilege($1::text, 'EXECUTE'), has_function_privilege($2::text, 'EXECUTE')
               FROM pg_roles WHERE rolname = current_user";
    let row = query_one(client, "check the role's grants", sql, &[&functions[0], &functions[1]], QUERY_TIMEOUT)?;
    let (role, database): (String, String) = (row.get(0), row.get(1));
    let execute =
        |function| (format!("EXECUTE on {function}"), format!("GRANT EXECUTE ON FUNCTION {function} TO {role};"));
    let needs = [
        ("REPLICATION".to_owned(), format!("ALTER ROLE {role} REPLICATION;")),
        ("pg_read_all_settings".to_owned(), format!("GRANT pg_read_all_settings TO {role};")),
        execute(functions[0]),
        execute(functions[1]),
    ];
    let (missing, remedies): (Vec<_>, Vec<_>) =
        needs.into_iter().zip(2..).filter(|(_, column)| !row.get::<usize, bool>(*column)).map(|(need, _)| need).unzip();
    if missing.is_empty() {
        return Ok(());
    }
    Err(Failure::new(
        Reason::MissingPrivilege,
        format!("role {role} cannot take a backup: it lacks {}", missing.join(", ")),
        format!("as a superuser in database {database}, run: {}", remedies.join(" ")),
    ))
}

pub fn not_utf8(what: impl std::fmt::Display) -> Failure {
    let hint = "move it to a path that is; the names of files inside it may be anything";
    Failure::new(Reason::DatabaseUnsupported, format!("cannot back up this cluster: {what} is not UTF-8"), hint)
}

type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(crate) fn interrupted(action: &str, cause: &str) -> Failure {
    let hint = "check the server's log for a restart, a promotion or a terminated session, and back up again";
    Failure::new(Reason::BackupInterrupted, format!("cannot {action}: {cause}"), hint)
}

pub(crate) fn query(
    client: &Client,
    action: &str,
    sql: &str,
    parameters: Parameters,
    limit: Duration,
) -> Result<Vec<Row>> {
    try_query(client, action, sql, parameters, limit)?.map_err(|error| explain(action, &error))
}

/// Leaves the server's own errors to the caller.
pub(crate) fn try_query(
    client: &Client,
    action: &str,
    sql: &str,
    parameters: Parameters,
    limit: Duration,
) -> Result<std::result::Result<Vec<Row>, tokio_postgres::Error>> {
    let answer = runtime::block_on(async { tokio::time::timeout(limit, client.query(sql, parameters)).await });
    answer.map_err(|_| interrupted(action, &format!("no answer in {limit:?}")))
}

pub(crate) fn explain(action: &str, error: &tokio_postgres::Error) -> Failure {
    let cause = error.as_db_error().map_or_else(|| chain(error), |error| error.message().to_owned());
    let permanent = |reason, hint| Failure::new(reason, format!("cannot {action}: {cause}"), hint);
    match error.code() {
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) => permanent(Reason::MissingPrivilege, "grant it to the role"),
        Some(&SqlState::CHARACTER_NOT_IN_REPERTOIRE) => not_utf8("one of its paths"),
        Some(&SqlState::CONFIGURATION_LIMIT_EXCEEDED) => {
            permanent(Reason::DatabaseUnsupported, "drop an unused slot, or raise max_replication_slots")
        }
        Some(&SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE) if !cause.contains("promoted") => permanent(
            Reason::DatabaseUnsupported,
            "a backup needs wal_level=replica or higher, max_replication_slots above 0, and on a standby a \
             primary with full_page_writes=on",
        ),
        _ => interrupted(action, &cause),
    }
}

pub(crate) fn query_one(
    client: &Client,
    action: &str,
    sql: &str,
    parameters: Parameters,
    limit: Duration,
) -> Result<Row> {
    query(client, action, sql, parameters, limit)?.pop().ok_or_else(|| interrupted(action, "the server gave no row"))
}

pub(crate) fn lsn(row: &Row) -> Result<Lsn> {
    row.get::<_, Option<&str>>(0).unwrap_or("").parse().map_err(|cause: String| interrupted("read an LSN", &cause))
}
