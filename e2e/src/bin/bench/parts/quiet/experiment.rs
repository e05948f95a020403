//! Compares ways to back up by how they disturb the database, once under reads and once under writes.
//!
//! The default, and no backup at all, get a long trial in each round. The other ways get one short trial, which places
//! them on the chart. The repository is in memory, as the nearest thing to a store on another machine.

use std::fs;
use std::path::{Path, PathBuf};

use tiptoe_e2e::files::{Scratch, beneath, evict};
use tiptoe_e2e::postgres::Server;

use super::trial::{BackupMethod, Trial};
use crate::chart::{self, Panel, Point, Series};
use crate::load::{POINT_READS, POINT_WRITES, Workload};
use crate::measure::{MIB, bytes_in, cpu_count, sync_and_evict};
use crate::options::BenchOptions;
use crate::table::{Reference, Table, percentile};

const COLUMNS: [&str; 5] = ["p99 / no backup", "Time / idle", "Seconds", "p99 ms without", "With queueing"];
/// A backup should take at most this many times its time on an idle machine, with at most this many times the p99.
const AIM: Point = Point { x: 3.0, y: 1.2 };
const BACKUPS_IN_LONG_TRIAL: u32 = 4;
const BACKUPS_IN_SHORT_TRIAL: u32 = 2;

/// A way to back up, and how much it is measured.
struct Arm {
    name: &'static str,
    method: BackupMethod,
    rounds: u32,
    backups_per_round: u32,
}

struct QuietExperiment<'a> {
    server: &'a Server,
    /// This holds the repository and pgbench's log.
    in_memory: Scratch,
    /// These are the files that the load does not use, and that each backup must read from the device.
    cold_files: Vec<PathBuf>,
}

struct LoadResult {
    table: Table,
    panel: Panel,
}

pub fn run(options: &BenchOptions, server: &Server) -> Vec<Table> {
    let mut cold_files = beneath(&server.dir.join("base"));
    let hot_files = ["pgbench_accounts", "pgbench_accounts_pkey", "pgbench_history"].map(|name| server.file_of(name));
    cold_files.retain(|file| !hot_files.contains(file));
    let experiment = QuietExperiment { server, in_memory: Scratch::inside(Path::new("/dev/shm")), cold_files };

    let idle_seconds = experiment.time_idle_backup();
    let arms = list_arms(options.rounds, idle_seconds, bytes_in(&server.dir.join("base")));
    let reads = experiment.compare_under("reads", POINT_READS, &arms, idle_seconds);
    let writes = experiment.compare_under("writes", POINT_WRITES, &arms, idle_seconds);
    fs::write(options.out.join("frontier.svg"), chart::draw(&[reads.panel, writes.panel])).expect("room for the chart");
    vec![reads.table, writes.table]
}

fn list_arms(rounds: u32, idle_seconds: f64, database_bytes: f64) -> Vec<Arm> {
    let long = |name, method| Arm { name, method, rounds, backups_per_round: BACKUPS_IN_LONG_TRIAL };
    let short = |name, method| Arm { name, method, rounds: 1, backups_per_round: BACKUPS_IN_SHORT_TRIAL };
    // A floor of 100% leaves no room to the governor, which otherwise slows a backup down when the database suffers.
    let ungoverned = |arguments: &str| BackupMethod::Tiptoe { arguments: format!("--floor=100 {arguments}") };
    let half = cpu_count().div_ceil(2);
    let aimed_seconds = AIM.x * idle_seconds;
    let aimed_rate_mib = database_bytes / aimed_seconds / MIB;
    vec![
        long("no backup", BackupMethod::NoBackup { seconds: aimed_seconds }),
        short("pg_basebackup", BackupMethod::Basebackup),
        short("governor off, buffered", ungoverned("--io-mode=buffered")),
        short("governor off", ungoverned("")),
        short("governor off, half the readers", ungoverned(&format!("--readers={half}"))),
        short("the same at 128 KiB", ungoverned(&format!("--readers={half} --read-size=128KiB"))),
        short("governor off, a rate limit", ungoverned(&format!("--max-read-rate={aimed_rate_mib:.0}MiB"))),
        short("a floor of 50%", BackupMethod::Tiptoe { arguments: "--floor=50".into() }),
        long("the default", BackupMethod::Tiptoe { arguments: String::new() }),
    ]
}

impl QuietExperiment<'_> {
    /// Returns the median time of three default backups with no load.
    fn time_idle_backup(&self) -> f64 {
        let method = BackupMethod::Tiptoe { arguments: String::new() };
        let mut seconds = [(); 3].map(|()| {
            sync_and_evict(&self.server.dir);
            let period = method.run(self.server, &self.in_memory.path("repository"));
            period.end - period.start
        });
        seconds.sort_by(f64::total_cmp);
        percentile(&seconds, 0.5)
    }

    /// Runs every trial under a load of `sql`.
    fn compare_under(&self, load_name: &str, sql: &str, arms: &[Arm], idle_seconds: f64) -> LoadResult {
        // The load uses the first tenth of the accounts.
        let hot_accounts = self.server.sql("SELECT max(aid) / 10 FROM pgbench_accounts").parse().expect("a number");
        let mut workload = Workload {
            server: self.server,
            scratch: &self.in_memory,
            sql,
            hot_accounts,
            transactions_per_second: None,
        };
        let busy_percent = workload.calibrate() * 100.0;
        let rate = workload.transactions_per_second.unwrap_or_default();
        let title = format!(
            "Point {load_name}, {rate:.0} a second, the machine {busy_percent:.0}% busy; idle, a backup takes {idle_seconds:.2} s"
        );
        let mut table = Table::new(title, &COLUMNS, Reference::None);
        let title =
            format!("Point {load_name}: p99 against no backup (up), and the backup's time against idle (across)");
        let mut panel = Panel { title, series: Vec::new(), aim: AIM };

        for arm in arms {
            let mut points = Vec::new();
            for _ in 0..arm.rounds {
                let Trial { seconds, with_backup, baseline } =
                    Trial::run(&workload, &arm.method, arm.backups_per_round, || evict(&self.cold_files));
                let point =
                    Point { x: seconds / idle_seconds, y: with_backup.millis_since_sent / baseline.millis_since_sent };
                let with_queueing = with_backup.millis_since_due / baseline.millis_since_due;
                table.add(arm.name, &[point.y, point.x, seconds, baseline.millis_since_sent, with_queueing]);
                points.push(point);
            }
            panel.series.push(Series { name: arm.name, points });
        }
        LoadResult { table, panel }
    }
}
