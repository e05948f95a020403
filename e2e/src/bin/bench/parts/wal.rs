//! Measures a shipper, which is `tiptoe wal ship`, under the heaviest load that the machine can make.
//!
//! Some of the same WAL segments then go through each tool's `archive_command`, to compare the CPU that one takes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use tiptoe_e2e::command::{Run, Running};
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::{Server, as_owner};
use tiptoe_e2e::shipper::{Shipper, lsn};

use crate::contenders::{
    Contender, NamedContender, Store, StoreKind, WalgReads, available_contenders, backrest_command,
    create_backrest_stanza, tiptoe_on,
};
use crate::measure::{
    MB, MIB, cpu_count, measure_cost, peak_memory_mib, process_cpu_time, remove_dir, resident_memory_mib,
};
use crate::options::BenchOptions;
use crate::table::{Reference, Table};

const SHIPPING_COLUMNS: [&str; 4] = ["WAL MB/s", "Worst lag s", "Peak memory MiB", "Idle memory MiB"];
const SEGMENT_BYTES: f64 = 16.0 * MIB;
const LOAD_SECONDS: u64 = 15;
const PUSHED_SEGMENTS: usize = 24;
/// This copies wide rows in bulk, which compress to about half.
const LOAD_SQL: &str = "INSERT INTO t SELECT v FROM rows";

pub fn run(options: &BenchOptions, scratch: &Scratch) -> Vec<Table> {
    let dir = scratch.path("wal-bench");
    let server = create_server(&dir);
    let mut tables = Vec::new();
    for store_kind in StoreKind::NEAR {
        let mut experiment = WalExperiment::new(&server, store_kind);
        experiment.run_rounds(options.rounds);
        tables.extend([experiment.shipping, experiment.cpu_per_segment]);
    }
    drop(server);
    remove_dir(&dir);
    tables
}

/// Creates `dir`, with a running server and the load's script in it. The server keeps the WAL of a whole round.
fn create_server(dir: &Path) -> Server {
    as_owner("mkdir").arg(dir).text();
    let server = Server::create(18, &dir.join("data"), &[]);
    server.configure(&format!(
        "fsync = on\nmax_wal_size = 16GB\nshared_buffers = 256MB\nunix_socket_directories = '{}'",
        dir.display()
    ));
    server.set_hba("local all postgres trust\nhost postgres tiptoe 127.0.0.1/32 scram-sha-256");
    server.restart();
    server.sql(
        "CREATE TABLE t (v text); CREATE TABLE rows AS SELECT (SELECT string_agg(md5(n || '/' || k) || repeat(' ', 32), '')
         FROM generate_series(1, 25) AS k) AS v FROM generate_series(1, 2000) AS n",
    );
    fs::write(dir.join("load.sql"), LOAD_SQL).expect("room in scratch");
    server
}

/// The measurements for one kind of store. Each of them starts with an empty store.
struct WalExperiment<'a> {
    server: &'a Server,
    store_kind: StoreKind,
    repository_dir: PathBuf,
    shipping: Table,
    cpu_per_segment: Table,
}

impl<'a> WalExperiment<'a> {
    fn new(server: &'a Server, store_kind: StoreKind) -> Self {
        let shipping_title = format!("Shipping to {} for {LOAD_SECONDS} s", store_kind.name());
        let cpu_title = format!("One segment to {}; ratios to the best peer", store_kind.name());
        Self {
            server,
            store_kind,
            repository_dir: server.dir.with_file_name("repository"),
            shipping: Table::new(shipping_title, &SHIPPING_COLUMNS, Reference::None),
            cpu_per_segment: Table::new(cpu_title, &["CPU ms"], Reference::Best(|name| !name.starts_with("tiptoe"))),
        }
    }

    fn run_rounds(&mut self, rounds: u32) {
        let mut archivers = available_contenders();
        archivers.retain(|tool| !matches!(tool.contender, Contender::Basebackup | Contender::WalG(WalgReads::Direct)));
        for _ in 0..rounds {
            let start_lsn = self.measure_shipper();
            let segments = self.list_segments_after(&start_lsn);
            for tool in &archivers {
                self.measure_archive_command(tool, &segments);
            }
            remove_dir(&self.repository_dir);
        }
    }

    /// Runs the load beside a new shipper, and returns the LSN at which the load's WAL starts.
    fn measure_shipper(&mut self) -> String {
        let server = self.server;
        let store = Store::new(self.store_kind, &self.repository_dir);
        server.sql("TRUNCATE t; SELECT pg_switch_wal(); CHECKPOINT");
        let mut shipper = Shipper::start(&tiptoe_on(&store), server, &["--max-delay=10s"]);
        shipper.catch_up(server);
        let pid = shipper.process.child().id().to_string();
        let start_lsn = server.wal_position();
        let cpu_seconds_before = process_cpu_time(&pid).own_seconds;
        let started = Instant::now();

        let mut load = start_load(server);
        let worst_reported_lag_seconds = watch_worst_lag_seconds(&mut shipper, &mut load);
        let load_seconds = started.elapsed().as_secs_f64();
        let wal_bytes = (lsn(&server.wal_position()) - lsn(&start_lsn)) as f64;

        // The time that the shipper needs to catch up after the load is a lag too.
        let load_ended = Instant::now();
        assert_eq!(shipper.catch_up(server)["gaps"], 0);
        let worst_lag_seconds = worst_reported_lag_seconds.max(load_ended.elapsed().as_secs_f64());

        let cpu_millis = (process_cpu_time(&pid).own_seconds - cpu_seconds_before) * 1e3;
        self.cpu_per_segment.add("tiptoe wal ship", &[cpu_millis * SEGMENT_BYTES / wal_bytes]);
        let row = [wal_bytes / load_seconds / MB, worst_lag_seconds, peak_memory_mib(&pid), resident_memory_mib(&pid)];
        self.shipping.add("tiptoe wal ship", &row);
        start_lsn
    }

    /// Returns the paths in `pg_wal` of the first few segments after the one that holds `start_lsn`.
    fn list_segments_after(&self, start_lsn: &str) -> Vec<PathBuf> {
        let names = self.server.sql(&format!(
            "SELECT pg_walfile_name('{start_lsn}'::pg_lsn + n * {SEGMENT_BYTES}) \
             FROM generate_series(1, {PUSHED_SEGMENTS}) AS n"
        ));
        names.lines().map(|name| self.server.dir.join("pg_wal").join(name)).collect()
    }

    /// Runs the tool's `archive_command` once for each segment, as PostgreSQL would.
    fn measure_archive_command(&mut self, tool: &NamedContender, segments: &[PathBuf]) {
        remove_dir(&self.repository_dir);
        let store = Store::new(self.store_kind, &self.repository_dir);
        if tool.contender == Contender::BackRest {
            create_backrest_stanza(self.server, &store);
        }
        let mut cpu_seconds = 0.0;
        for segment in segments {
            let mut command = archive_command(tool.contender, self.server, &store, segment);
            cpu_seconds += measure_cost(self.server, &mut command).own_cpu_seconds;
        }
        let row_name = if tool.contender == Contender::Tiptoe { "tiptoe wal push" } else { &tool.name };
        self.cpu_per_segment.add(row_name, &[cpu_seconds * 1e3 / PUSHED_SEGMENTS as f64]);
    }
}

/// Starts pgbench, which ends by itself after [`LOAD_SECONDS`].
fn start_load(server: &Server) -> Running {
    let mut pgbench = server.tool("pgbench");
    pgbench.args(["--no-vacuum", &format!("--client={}", 2 * cpu_count()), &format!("--time={LOAD_SECONDS}")]);
    pgbench.arg("--file").arg(server.dir.with_file_name("load.sql"));
    pgbench.start()
}

/// Polls the shipper until the load ends, and returns the highest lag that it reported.
fn watch_worst_lag_seconds(shipper: &mut Shipper, load: &mut Running) -> f64 {
    let mut worst_lag_seconds: f64 = 0.0;
    while load.is_alive() {
        let status = shipper.wait_for("its state", |_| true);
        let lag_seconds = status["lagMillis"].as_f64().expect("a lag") / 1e3;
        worst_lag_seconds = worst_lag_seconds.max(lag_seconds);
        std::thread::sleep(Duration::from_millis(250));
    }
    worst_lag_seconds
}

/// Returns the command with which a tool stores one WAL segment.
fn archive_command(contender: Contender, server: &Server, store: &Store, segment: &Path) -> Command {
    match contender {
        Contender::Tiptoe => {
            let mut command = tiptoe_on(store).command(&["wal", "push"]);
            command.arg(segment);
            command
        }
        Contender::WalRus | Contender::WalG(_) => contender.walg_style_command(server, store, "wal-push", segment),
        Contender::BackRest => {
            let mut command = backrest_command(server, store, &server.dir);
            command.args(["--compress-type=lz4", "archive-push"]).arg(segment);
            command
        }
        Contender::Basebackup => unreachable!("it archives no WAL"),
    }
}
