//! Shipping under the heaviest load that the machine can make, and the same segments through archive commands.

use std::time::{Duration, Instant};

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::{Server, as_owner};
use tiptoe_e2e::shipper::{Shipper, lsn};

use crate::Options;
use crate::contenders::{Contender, Store, backrest, tiptoe, wal_rus};
use crate::measure::{MB, MIB, cost, cpus, memory_mib, process_seconds, remove};
use crate::table::{Reference, Table};

const SEGMENT_BYTES: f64 = 16.0 * MIB;
const LOAD_SECONDS: u64 = 15;
const PUSHED_SEGMENTS: usize = 24;
/// Wide rows, which compress to about half, copied in bulk.
const LOAD: &str = "INSERT INTO t SELECT v FROM rows";

pub fn run(options: &Options, scratch: &Scratch) -> Vec<Table> {
    let dir = scratch.path("wal-bench");
    as_owner("mkdir").arg(&dir).text();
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
    std::fs::write(dir.join("load.sql"), LOAD).expect("room in scratch");
    let tables = [false, true].into_iter().flat_map(|on_s3| measure(options, &server, on_s3)).collect();
    drop(server);
    remove(&dir);
    tables
}

fn measure(options: &Options, server: &Server, on_s3: bool) -> [Table; 2] {
    let (dir, name) = (server.dir.with_file_name("repository"), if on_s3 { "MinIO" } else { "a directory" });
    let columns = ["WAL MB/s", "Worst lag s", "Peak memory MiB", "Idle memory MiB"];
    let mut shipping = Table::new(format!("Shipping to {name} for {LOAD_SECONDS} s"), &columns, Reference::None);
    let title = format!("One segment to {name}; ratios to the best peer");
    let mut pushing = Table::new(title, &["CPU ms"], Reference::Best(|name| !name.starts_with("tiptoe")));
    let peers = Contender::available();
    for _ in 0..options.rounds {
        let minio = on_s3.then(|| Minio::start(None));
        let store = minio.as_ref().map_or(Store::Directory(&dir), |minio| Store::S3(&minio.endpoint));
        server.sql("TRUNCATE t; SELECT pg_switch_wal(); CHECKPOINT");
        let mut shipper = Shipper::start(&tiptoe(store), server, &["--max-delay=10s"]);
        shipper.catch_up(server);
        let (pid, start, mut worst_lag) = (shipper.process.child().id().to_string(), server.wal_position(), 0.0_f64);
        let (cpu_before, started) = (process_seconds(&pid).0, Instant::now());
        let mut load = server.tool("pgbench");
        load.args(["--no-vacuum", &format!("--client={}", 2 * cpus()), &format!("--time={LOAD_SECONDS}"), "--file"]);
        let mut load = load.arg(server.dir.with_file_name("load.sql")).start();
        let mut lag =
            |status: &serde_json::Value| worst_lag = worst_lag.max(status["lagMillis"].as_f64().expect("a lag") / 1e3);
        while load.is_alive() {
            lag(&shipper.wait_for("its state", |_| true));
            std::thread::sleep(Duration::from_millis(250));
        }
        let (seconds, bytes) = (started.elapsed().as_secs_f64(), (lsn(&server.wal_position()) - lsn(&start)) as f64);
        let ended = Instant::now();
        assert_eq!(shipper.catch_up(server)["gaps"], 0);
        worst_lag = worst_lag.max(ended.elapsed().as_secs_f64());
        pushing.add("tiptoe wal ship", &[(process_seconds(&pid).0 - cpu_before) * 1e3 * SEGMENT_BYTES / bytes]);
        shipping.add(
            "tiptoe wal ship",
            &[bytes / seconds / MB, worst_lag, memory_mib(&pid, "VmHWM"), memory_mib(&pid, "VmRSS")],
        );
        drop((shipper, minio));

        let names = server.sql(&format!("SELECT pg_walfile_name('{start}'::pg_lsn + n * {SEGMENT_BYTES}) FROM generate_series(1, {PUSHED_SEGMENTS}) AS n"));
        for (contender, name) in peers.iter().filter(|(contender, _)| *contender != Contender::Basebackup) {
            remove(&dir);
            let minio = on_s3.then(|| Minio::start(None));
            let store = minio.as_ref().map_or(Store::Directory(&dir), |minio| Store::S3(&minio.endpoint));
            if *contender == Contender::BackRest {
                backrest(server, store, &server.dir).arg("stanza-create").text();
            }
            let push = |segment: &str| {
                let path = server.dir.join("pg_wal").join(segment);
                match contender {
                    Contender::Tiptoe => cost(server, tiptoe(store).command(&["wal", "push"]).arg(path)),
                    Contender::WalRus => cost(server, &mut wal_rus(server, store, "wal-push", &path)),
                    _ => cost(
                        server,
                        backrest(server, store, &server.dir).args(["--compress-type=lz4", "archive-push"]).arg(path),
                    ),
                }
            };
            let own_seconds: f64 = names.lines().map(|segment| push(segment).own_cpu).sum();
            pushing.add(
                if *contender == Contender::Tiptoe { "tiptoe wal push" } else { name },
                &[own_seconds * 1e3 / PUSHED_SEGMENTS as f64],
            );
        }
        remove(&dir);
    }
    [shipping, pushing]
}
