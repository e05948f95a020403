//! Loads a test server with pgbench, and checks that a restored copy holds whole transactions.

use super::server::Server;
use crate::command::{Run, Running};
use crate::wait;

/// pgbench moves each amount through all four tables in one transaction, so their totals must be equal.
const ARE_TOTALS_EQUAL: &str = "
    SELECT count(DISTINCT total) = 1 FROM (
        SELECT sum(abalance) FROM pgbench_accounts UNION ALL SELECT sum(tbalance) FROM pgbench_tellers UNION ALL
        SELECT sum(bbalance) FROM pgbench_branches UNION ALL SELECT coalesce(sum(delta), 0) FROM pgbench_history
    ) AS totals (total)";

impl Server {
    /// Creates pgbench's tables, with 100,000 accounts for each unit of `scale`.
    pub fn load_pgbench(&self, scale: u32) {
        self.tool("pgbench").args(["--initialize", "--quiet", &format!("--scale={scale}")]).text();
    }

    /// Starts pgbench, which writes until the result is dropped. Some transactions have committed when this returns.
    pub fn write_load(&self) -> Running {
        let transactions_before = self.transactions();
        let pgbench = self.tool("pgbench").args(["--client=2", "--time=600", "--rate=400", "--no-vacuum"]).start();
        wait::until("pgbench to commit", || self.transactions() > transactions_before + 20);
        pgbench
    }

    /// Counts the transactions that pgbench has committed.
    pub fn transactions(&self) -> u64 {
        self.sql("SELECT count(*) FROM pgbench_history").parse().expect("a count")
    }

    /// Asserts that the server holds at least so many of pgbench's transactions, and none of them only in part.
    #[track_caller]
    pub fn assert_balanced_with_at_least(&self, transactions: u64) {
        assert_eq!(self.sql(ARE_TOTALS_EQUAL), "t", "pgbench's balances disagree");
        assert!(self.transactions() >= transactions, "rows committed before the backup are missing");
    }
}
