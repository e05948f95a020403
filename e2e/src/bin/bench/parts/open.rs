//! Opening a moment from MinIO behind 30 ms of latency, with a minute of pgbench to replay, at two sizes of database.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::{Duration, Instant};

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, beneath};
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::mount::Mounted;
use tiptoe_e2e::postgres::{self, Server};
use tiptoe_e2e::shipper::{Shipper, lsn};
use tiptoe_e2e::tiptoe::Tiptoe;

use super::build_database;
use crate::latency::SlowLink;
use crate::measure::{GB, MB, peak_memory_mib, remove_dir, sync_file_system};
use crate::options::{BenchOptions, DataSet};
use crate::table::{Reference, Table};

const LATENCY: Duration = Duration::from_millis(30);
const FIRST_QUERY: &str = "SELECT abalance FROM pgbench_accounts WHERE aid = 54321";
/// This makes a table of 100 MB.
const CREATE_ORDERS: &str = "CREATE TABLE orders AS SELECT n, gen_random_uuid(), md5(n::text), random(), now() FROM generate_series(1, 1030000) n; VACUUM orders";
/// PostgreSQL 18 reads this much at a time in a scan.
const SCAN_READ_BYTES: usize = 128 << 10;

/// One database's backups and WAL. The database itself is gone.
struct StoredDatabase {
    /// This goes through `link`.
    tiptoe: Tiptoe,
    link: SlowLink,
    size_bytes: f64,
    /// WAL aside.
    stored_bytes: f64,
    orders_stored_bytes: f64,
    wal_bytes: f64,
    /// The first file of `pgbench_accounts`, inside a data directory.
    accounts_path: String,
    _minio: Minio,
    scratch: Scratch,
}

pub fn run(options: &BenchOptions, parent: &Scratch) -> Vec<Table> {
    let columns = ["First query, s", "Restore and start, s", "WAL, MB", "Fetched, MB", "Of those stored, %"];
    let mut first_query = Table::new("To a first indexed query", &columns, Reference::FirstRow).with_ratios_in_first(2);
    let columns = ["Extract fetches, x the table", "Scan, MB/s", "Restore, MB/s", "Fill, MB/s", "Peak memory, MiB"];
    let mut reading = Table::new("Reading through the mount", &columns, Reference::None);
    let mut pgbench = Table::new("pgbench on a filled mount", &["Transactions a second"], Reference::FirstRow);

    for scale in [options.open_scale / 10, options.open_scale] {
        let stored = StoredDatabase::build(scale, options.open_rate, parent);
        let name = format!("{:.0} GB", stored.size_bytes / GB);
        let mut open_bytes = 0.0;
        for _ in 0..options.rounds {
            let open_seconds = stored.time_first_query();
            open_bytes = stored.link.take_backup_bytes();
            let restore = stored.time_restore();
            let share = 100.0 * open_bytes / stored.stored_bytes;
            first_query.add(
                &name,
                &[open_seconds, restore.until_query_seconds, stored.wal_bytes / MB, open_bytes / MB, share],
            );
            reading.add(&name, &[f64::NAN, stored.scan_rate() / MB, stored.size_bytes / MB / restore.seconds]);
        }
        let extract_ratio = (stored.extract_bytes() - open_bytes) / stored.orders_stored_bytes;
        let compared = (scale < options.open_scale).then_some(&mut pgbench);
        let fill = stored.fill(compared, options.rounds);
        reading.add(
            &name,
            &[extract_ratio, f64::NAN, f64::NAN, stored.size_bytes / MB / fill.seconds, fill.peak_memory_mib],
        );
    }
    vec![first_query, reading, pgbench]
}

struct TimedRestore {
    seconds: f64,
    until_query_seconds: f64,
}

struct TimedFill {
    seconds: f64,
    peak_memory_mib: f64,
}

impl StoredDatabase {
    /// Takes a full backup, an incremental that adds the table `orders`, and then a minute of WAL.
    fn build(scale: u32, transactions_per_second: u32, parent: &Scratch) -> Self {
        let scratch = Scratch::inside(&parent.path(""));
        let server = build_database(&scratch, DataSet::Pgbench, scale);
        let minio = Minio::start(None);
        let direct = Tiptoe::on_s3(&minio.endpoint, "backups").env("TIPTOE_PG_BIN", postgres::bin(18));
        let back_up = || {
            let result = direct.login(&server).back_up(&server.dir, &["--floor=100"]);
            let field = |name: &str| result[name].as_f64().expect("a number");
            (field("sizeBytes"), field("storedBytes") - field("walStoredBytes"))
        };
        let (_, full_stored_bytes) = back_up();
        server.sql(CREATE_ORDERS);
        let mut shipper = Shipper::start(&direct, &server, &["--max-delay=10s"]);
        let (size_bytes, orders_stored_bytes) = back_up();

        let wal_start = lsn(&server.wal_position());
        let load = ["--client=4", "--time=60", "--no-vacuum", &format!("--rate={transactions_per_second}")];
        server.tool("pgbench").args(load).text();
        let wal_bytes = (lsn(&server.wal_position()) - wal_start) as f64;
        shipper.catch_up(&server);
        shipper.stop();
        let accounts_path = server.sql("SELECT pg_relation_filepath('pgbench_accounts')");
        drop(server);
        remove_dir(&scratch.path("data"));

        let link = SlowLink::to(minio.port, LATENCY);
        let tiptoe = direct.env("AWS_ENDPOINT_URL", &link.url).env("TIPTOE_SCRATCH_DIR", scratch.path("work"));
        let stored_bytes = full_stored_bytes + orders_stored_bytes;
        Self {
            tiptoe,
            link,
            size_bytes,
            stored_bytes,
            orders_stored_bytes,
            wal_bytes,
            accounts_path,
            _minio: minio,
            scratch,
        }
    }

    /// Leaves nothing waiting to be written, and starts counting bytes afresh.
    fn start_clock(&self) -> Instant {
        sync_file_system(&self.scratch.path(""));
        self.link.take_backup_bytes();
        Instant::now()
    }

    fn time_first_query(&self) -> f64 {
        let started = self.start_clock();
        let mut open = self.tiptoe.command(&["open", "--", "psql", "-XAtc", FIRST_QUERY]).start();
        let mut answer = String::new();
        BufReader::new(open.child().stdout.take().expect("piped")).read_line(&mut answer).expect("a line");
        let seconds = started.elapsed().as_secs_f64();
        open.finish().ok();
        seconds
    }

    fn time_restore(&self) -> TimedRestore {
        let dir = self.scratch.path("restored");
        let started = self.start_clock();
        self.tiptoe.restore(&dir).text();
        let seconds = started.elapsed().as_secs_f64();
        let server = Server::on(18, &dir);
        server.start();
        server.sql(FIRST_QUERY);
        let until_query_seconds = started.elapsed().as_secs_f64();
        drop(server);
        remove_dir(&dir);
        TimedRestore { seconds, until_query_seconds }
    }

    fn extract_bytes(&self) -> f64 {
        self.start_clock();
        self.tiptoe.shell("tiptoe extract --database=postgres --table=orders >/dev/null").text();
        self.link.take_backup_bytes()
    }

    /// Reads the first three files of `pgbench_accounts` in order, as one backend's scan does. Returns bytes a second.
    fn scan_rate(&self) -> f64 {
        let mount_point = self.scratch.path("mounted");
        let mounted = Mounted::start(
            &self.tiptoe,
            &mount_point,
            &self.scratch.path("work"),
            &["--backup", &self.tiptoe.ids()[1]],
        );
        let files = beneath(&mount_point);
        let wanted = ["", ".1", ".2"].map(|suffix| mount_point.join(format!("{}{suffix}", self.accounts_path)));
        let started = self.start_clock();
        let bytes: u64 = wanted.iter().filter(|file| files.contains(file)).map(|file| read_through(file)).sum();
        let rate = bytes as f64 / started.elapsed().as_secs_f64();
        mounted.stop();
        rate
    }

    /// Fills a directory under a running server. With a table, it then compares pgbench on the mount and off it.
    fn fill(&self, compared: Option<&mut Table>, rounds: u32) -> TimedFill {
        let [mount_point, kept] = ["mounted", "kept"].map(|name| self.scratch.path(name));
        let mount = || Mounted::start(&self.tiptoe, &mount_point, &kept, &["--fill"]);
        let started = self.start_clock();
        let mut mounted = mount();
        let server = Server::on(18, &mount_point);
        server.start();
        mounted.daemon.wait_for("filled");
        let seconds = started.elapsed().as_secs_f64();
        let peak_memory_mib = peak_memory_mib(&mounted.daemon.process.child().id().to_string());
        server.stop();
        mounted.stop();

        if let Some(table) = compared {
            let restored = self.scratch.path("restored");
            self.tiptoe.restore(&restored).text();
            for _ in 0..rounds {
                table.add("A restored directory", &[run_pgbench(&restored)]);
                let mounted = mount();
                table.add("The filled mount", &[run_pgbench(&mount_point)]);
                mounted.stop();
                table.add("Its directory, after the restart", &[run_pgbench(&kept)]);
            }
        }
        TimedFill { seconds, peak_memory_mib }
    }
}

fn read_through(path: &Path) -> u64 {
    let mut reader = BufReader::with_capacity(SCAN_READ_BYTES, File::open(path).expect("the table's file"));
    let mut bytes = 0;
    while let read @ [_, ..] = reader.fill_buf().expect("the file can be read") {
        let read_bytes = read.len();
        reader.consume(read_bytes);
        bytes += read_bytes as u64;
    }
    bytes
}

/// Starts a server on `dir`, reads its tables into the page cache, and returns pgbench's transactions a second.
fn run_pgbench(dir: &Path) -> f64 {
    let server = Server::on(18, dir);
    server.start();
    for file in beneath(&dir.join("base")) {
        read_through(&file);
    }
    let printed = server.tool("pgbench").args(["--client=4", "--time=8", "--no-vacuum"]).text();
    server.stop();
    let rate = printed.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok());
    rate.expect("pgbench prints its rate")
}
