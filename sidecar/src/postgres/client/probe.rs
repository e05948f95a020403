//! A second connection that feels what the database's clients feel. Its failure never fails a backup.

use std::time::{Duration, Instant, SystemTime};

use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, Row, Statement};

use super::login::Login;

const TIMEOUT: Duration = Duration::from_secs(5);

/// Neither counter moves for the probe's own queries, which read only shared catalogs.
const COUNTERS: &str = "
    SELECT coalesce(sum(tup_returned + tup_fetched + tup_inserted + tup_updated + tup_deleted), 0)::float8
    FROM pg_catalog.pg_stat_database WHERE datid <> 0";
/// Without `pg_read_all_stats` a role sees no other session's state, but it does see its snapshot.
const RUNNING: &str = "
    SELECT EXISTS (SELECT FROM pg_catalog.pg_stat_get_activity(NULL)
                   WHERE datid IS NOT NULL AND application_name <> 'tiptoe'
                     AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL))";

pub struct Probe {
    /// Its own, so that a query leaves from the calling thread with no wait for another.
    runtime: Runtime,
    client: Client,
    clock: Statement,
    counters: Statement,
    running: Statement,
}

impl Probe {
    pub fn connect() -> Option<Self> {
        let runtime = Builder::new_current_thread().enable_all().build().ok()?;
        let client = Login::from_environment().ok()?.connect(&runtime).ok()?.client;
        let prepare =
            |sql| runtime.block_on(async { tokio::time::timeout(TIMEOUT, client.prepare(sql)).await.ok()?.ok() });
        let (clock, counters, running) =
            (prepare("SELECT pg_catalog.clock_timestamp()")?, prepare(COUNTERS)?, prepare(RUNNING)?);
        Some(Self { runtime, client, clock, counters, running })
    }

    fn ask(&self, statement: &Statement) -> Option<Row> {
        self.runtime
            .block_on(async { tokio::time::timeout(TIMEOUT, self.client.query_one(statement, &[])).await.ok()?.ok() })
    }

    /// From sending a query until the server runs it. The way back is left out: it would count this
    /// process's own wait for CPU. The server shares our clock; if not, the round trip stands in.
    pub fn latency(&self) -> Option<Duration> {
        let (sent, started) = (SystemTime::now(), Instant::now());
        let ran: SystemTime = self.ask(&self.clock)?.try_get(0).ok()?;
        Some(ran.duration_since(sent).unwrap_or(Duration::MAX).min(started.elapsed()))
    }

    /// Rows read and written so far. Sessions report theirs about once a second.
    pub fn rows(&self) -> Option<f64> {
        self.ask(&self.counters)?.try_get(0).ok()
    }

    /// Whether a client is in the middle of something at this instant.
    pub fn sees_a_query(&self) -> Option<bool> {
        self.ask(&self.running)?.try_get(0).ok()
    }
}
