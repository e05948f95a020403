//! A backup on a bare host whose database would use every CPU. The governor is off, the worst case.

use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::Options;
use crate::load::Workload;
use crate::measure::{cost, remove, server_pids, server_seconds};
use crate::table::{Reference, Table};
use tiptoe_e2e::cgroup::Cgroup;

pub fn run(options: &Options, server: &Server, scratch: &Scratch) -> Vec<Table> {
    let columns = ["Backup wall s", "Backup CPU s", "Database CPU s", "Backup / database"];
    let mut table = Table::new("Beside a database that wants every CPU", &columns, Reference::None);
    let sql = "SELECT sum(n) FROM generate_series(:aid, :aid + 20000) AS n;";
    let workload = Workload { server, scratch, sql, hot_accounts: 1, rate: None };
    let repository = scratch.path("repository");
    // The default weight, 100, as a service has.
    let cgroup = Cgroup::new("cpu");
    cgroup.join(&server_pids(server));
    for _ in 0..options.rounds {
        let (load, before) = (workload.start(), server_seconds(server));
        let backup = cost(server, Tiptoe::new(&repository).login(server).backup(&server.dir).arg("--floor=100"));
        let database = server_seconds(server) - before;
        load.stop();
        let own = backup.outcome.last_json()["impact"]["cpuMillis"].as_f64().expect("an impact report") / 1e3;
        table.add("tiptoe", &[backup.wall, own, database, own / database]);
        remove(&repository);
    }
    vec![table]
}
