//! Running one SQL statement from a plain thread, with a limit on the wait for its answer.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row};

use super::failures::{interrupted, query_failed};
use crate::concurrency::runtime;
use crate::postgres::lsn::Lsn;
use crate::reporting::error::Result;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// A WAL shipper waits only this long, since it must soon report a server that does not answer.
pub const SHIPPER_TIMEOUT: Duration = Duration::from_secs(30);

/// The action of every statement that only changes the session's settings.
pub const SET_UP_SESSION: &str = "set up the session";

/// The values of `$1`, `$2` and so on.
type SqlParameters<'a> = &'a [&'a (dyn ToSql + Sync)];

/// What tokio-postgres has returned for a statement.
pub type QueryAnswer = std::result::Result<Vec<Row>, tokio_postgres::Error>;

/// A statement, with the words to report its failure in.
pub struct Query {
    /// This completes the words "cannot ...", as "stop the backup" does.
    action: &'static str,
    sql: &'static str,
    timeout: Duration,
}

impl Query {
    pub fn new(action: &'static str, sql: &'static str) -> Self {
        Self { action, sql, timeout: DEFAULT_TIMEOUT }
    }

    /// Sets how long the client waits for the answer. The server does not know of this limit.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Runs the statement for its effect.
    pub fn execute(&self, client: &Client, parameters: SqlParameters) -> Result<()> {
        self.fetch_rows(client, parameters)?;
        Ok(())
    }

    /// Runs a statement that gives one row.
    pub fn fetch_row(&self, client: &Client, parameters: SqlParameters) -> Result<Row> {
        let mut rows = self.fetch_rows(client, parameters)?;
        rows.pop().ok_or_else(|| interrupted(self.action, "the server gave no row"))
    }

    fn fetch_rows(&self, client: &Client, parameters: SqlParameters) -> Result<Vec<Row>> {
        let answer = self.fetch_answer(client, parameters)?;
        answer.map_err(|error| query_failed(self.action, &error))
    }

    /// Fails only if no answer comes in time. An answer that is an error is left to the caller.
    pub fn fetch_answer(&self, client: &Client, parameters: SqlParameters) -> Result<QueryAnswer> {
        let querying = async { tokio::time::timeout(self.timeout, client.query(self.sql, parameters)).await };
        runtime::block_on(querying).map_err(|_| interrupted(self.action, &format!("no answer in {:?}", self.timeout)))
    }
}

/// Reads a `pg_lsn` that the statement has cast to text. A null is an error.
pub fn lsn_column(row: &Row, column: &str) -> Result<Lsn> {
    let text: Option<&str> = row.get(column);
    text.unwrap_or_default().parse().map_err(|cause: String| interrupted("read an LSN", &cause))
}

/// Reads a `timestamptz`. A time that is out of range becomes the Unix epoch.
pub fn time_column(row: &Row, column: &str) -> Timestamp {
    let time: SystemTime = row.get(column);
    time.try_into().unwrap_or_default()
}
