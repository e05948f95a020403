//! A second connection, which measures the delay that the database's clients meet and whether they are at work.
//!
//! A backup paces itself by these measurements. A failure here never fails the backup, so each gives only `None`.

use std::time::{Duration, Instant, SystemTime};

use tokio::runtime::{Builder, Runtime};
use tokio_postgres::types::FromSqlOwned;
use tokio_postgres::{Client, Statement};

use super::login::Login;

const TIMEOUT: Duration = Duration::from_secs(5);

/// The database's owner can set a search path, and so put functions and operators of their own in these queries.
const SESSION_SQL: &str = "SET search_path = pg_catalog";
const CLOCK_SQL: &str = "SELECT pg_catalog.clock_timestamp()";
/// The sum does not move for the probe's own queries, which read only shared catalogs.
const ROWS_TOUCHED_SQL: &str = "
    SELECT coalesce(sum(tup_returned + tup_fetched + tup_inserted + tup_updated + tup_deleted), 0)::float8
    FROM pg_catalog.pg_stat_database WHERE datid <> 0";
/// Without `pg_read_all_stats` a role sees no other session's state, but it does see its snapshot.
const ACTIVE_CLIENT_SQL: &str = "
    SELECT EXISTS (SELECT FROM pg_catalog.pg_stat_get_activity(NULL)
                   WHERE datid IS NOT NULL AND application_name <> 'tiptoe'
                     AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL))";

/// The connection, with its statements prepared so that a measurement takes one round trip.
pub struct DatabaseProbe {
    /// The probe has a runtime of its own, so that a query leaves from the calling thread with no wait for another.
    runtime: Runtime,
    client: Client,
    clock_statement: Statement,
    rows_touched_statement: Statement,
    active_client_statement: Statement,
}

impl DatabaseProbe {
    /// Logs in with the `PG*` variables.
    pub fn connect() -> Option<Self> {
        let runtime = Builder::new_current_thread().enable_all().build().ok()?;
        let login = Login::from_environment().ok()?;
        let client = login.connect(&runtime).ok()?.client;
        run_with_timeout(&runtime, client.batch_execute(SESSION_SQL))?;
        let clock_statement = run_with_timeout(&runtime, client.prepare(CLOCK_SQL))?;
        let rows_touched_statement = run_with_timeout(&runtime, client.prepare(ROWS_TOUCHED_SQL))?;
        let active_client_statement = run_with_timeout(&runtime, client.prepare(ACTIVE_CLIENT_SQL))?;
        Some(Self { runtime, client, clock_statement, rows_touched_statement, active_client_statement })
    }

    /// Measures the time from sending a query until the server runs it.
    ///
    /// The way back is left out, since it would count this process's own wait for CPU. That relies on the server
    /// sharing our clock. If it plainly does not, the round trip stands in.
    pub fn latency(&self) -> Option<Duration> {
        let sent_at = SystemTime::now();
        let round_trip_start = Instant::now();
        let ran_at: SystemTime = self.fetch_value(&self.clock_statement)?;
        let round_trip = round_trip_start.elapsed();
        match ran_at.duration_since(sent_at) {
            Ok(way_there) => Some(way_there.min(round_trip)),
            Err(_) => Some(round_trip),
        }
    }

    /// Returns how many rows all clients have read and written so far. Sessions report theirs about once a second.
    pub fn rows_touched(&self) -> Option<f64> {
        self.fetch_value(&self.rows_touched_statement)
    }

    /// Whether a client is in the middle of a query or a writing transaction at this instant.
    pub fn is_any_client_active(&self) -> Option<bool> {
        self.fetch_value(&self.active_client_statement)
    }

    /// Runs a statement that gives one row with one column.
    fn fetch_value<T: FromSqlOwned>(&self, statement: &Statement) -> Option<T> {
        let row = run_with_timeout(&self.runtime, self.client.query_one(statement, &[]))?;
        row.try_get(0).ok()
    }
}

/// Returns `None` if the request fails or takes too long.
fn run_with_timeout<T>(
    runtime: &Runtime,
    request: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Option<T> {
    let answer = runtime.block_on(async { tokio::time::timeout(TIMEOUT, request).await }).ok()?;
    answer.ok()
}
