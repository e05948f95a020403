//! Measures the share of CPU that a backup takes on a bare host, beside a database that would use every CPU.
//!
//! The governor, which slows a backup down when the database suffers, is off. That is the worst case.

use tiptoe_e2e::cgroup::Cgroup;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::load::Workload;
use crate::measure::{measure_cost, remove_dir, server_cpu_seconds, server_pids};
use crate::options::BenchOptions;
use crate::table::{Reference, Table};

const COLUMNS: [&str; 4] = ["Backup wall s", "Backup CPU s", "Database CPU s", "Backup / database"];
const CPU_BOUND_QUERY: &str = "SELECT sum(n) FROM generate_series(:aid, :aid + 20000) AS n;";

pub fn run(options: &BenchOptions, server: &Server, scratch: &Scratch) -> Vec<Table> {
    let mut table = Table::new("Beside a database that wants every CPU", &COLUMNS, Reference::None);
    let workload = Workload { server, scratch, sql: CPU_BOUND_QUERY, hot_accounts: 1, transactions_per_second: None };
    let repository = scratch.path("repository");
    let tiptoe = Tiptoe::new(&repository).login(server);
    // The database runs in a cgroup with the default weight of 100, as a service does.
    let cgroup = Cgroup::new("cpu");
    cgroup.join(&server_pids(server));

    for _ in 0..options.rounds {
        let load = workload.start();
        let database_seconds_before = server_cpu_seconds(server);
        let backup = measure_cost(server, tiptoe.backup(&server.dir).arg("--floor=100"));
        let database_seconds = server_cpu_seconds(server) - database_seconds_before;
        load.stop();

        let backup_seconds = backup.reported("/impact/cpuMillis") / 1e3;
        table
            .add("tiptoe", &[backup.wall_seconds, backup_seconds, database_seconds, backup_seconds / database_seconds]);
        remove_dir(&repository);
    }
    vec![table]
}
