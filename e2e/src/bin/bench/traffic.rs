//! What shipping asks of S3, counted by a hop in front of MinIO. These are counts, so the databases run side by side.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::hop::Hop;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::shipper::{Shipper, lsn};
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::measure::MB;
use crate::table::{Reference, Table};

/// Long enough for everything that a shipper does more often than once an hour.
const LOAD_SECONDS: u64 = 250;
/// A shipper deletes the parts of a finished segment within 40 seconds.
const SETTLING: Duration = Duration::from_secs(50);
const MONTH: Duration = Duration::from_secs(30 * 86_400);

const COLUMNS: [&str; 7] = [
    "Pieces",
    "Requests for each",
    "Most objects of a finished segment",
    "A month: thousand requests",
    "A month: WAL GB",
    "A month: uploaded GB",
    "A month: kept GB",
];

#[derive(Clone, Copy)]
struct Load {
    name: &'static str,
    transactions_a_second: u32,
    max_delay: &'static str,
}

/// With the last one's delay, hundreds of pieces share one segment.
const LOADS: [Load; 4] = [
    Load { name: "Idle", transactions_a_second: 0, max_delay: "10s" },
    Load { name: "Quiet, 2 commits a second", transactions_a_second: 2, max_delay: "10s" },
    Load { name: "Busy, 500 commits a second", transactions_a_second: 500, max_delay: "10s" },
    Load { name: "Quiet, with a delay of 1 s", transactions_a_second: 2, max_delay: "1s" },
];

pub fn run(scratch: &Scratch) -> Vec<Table> {
    let mut table = Table::new("Shipping pgbench's WAL to MinIO, scaled to 30 days", &COLUMNS, Reference::None);
    std::thread::scope(|scope| {
        let runs = LOADS.map(|load| (load, scope.spawn(move || measure(load, scratch))));
        for (load, run) in runs {
            table.add(load.name, &run.join().expect("a measurement"));
        }
    });
    vec![table]
}

fn finish_segment(server: &Server, shipper: &mut Shipper) {
    server.sql("SELECT pg_switch_wal(); SELECT pg_current_xact_id()");
    shipper.catch_up(server);
}

/// The sizes of each segment's pieces.
fn segments(minio: &Minio) -> BTreeMap<String, Vec<f64>> {
    let mut segments = BTreeMap::<_, Vec<_>>::new();
    for (key, bytes) in minio.objects().into_iter().filter(|(key, _)| key.ends_with(".wal")) {
        let (folder, _) = key.rsplit_once('/').expect("a segment's folder");
        segments.entry(folder.to_owned()).or_default().push(bytes as f64);
    }
    segments
}

fn measure(load: Load, scratch: &Scratch) -> [f64; 7] {
    let server = Server::create(18, &scratch.path(load.name), &[]);
    server.configure("checkpoint_completion_target = 0.9\nshared_buffers = 64MB");
    server.restart();
    let is_idle = load.transactions_a_second == 0;
    if !is_idle {
        server.load_pgbench(2);
    }
    server.sql("CHECKPOINT");
    let minio = Minio::start(None);
    let hop = Hop::to(minio.port);
    let tiptoe = Tiptoe::on_s3(&hop.url, "backups").login(&server);
    let mut shipper = Shipper::start(&tiptoe, &server, &[&format!("--max-delay={}", load.max_delay)]);
    tiptoe.back_up(&server.dir, &[]);
    finish_segment(&server, &mut shipper);
    shipper.wait_for("a window", |status| status["survey"]["windows"][0].is_object());
    sleep(SETTLING);

    let kept_bytes = || segments(&minio).into_values().flatten().sum::<f64>();
    let (kept_before, start, started) = (kept_bytes(), lsn(&server.wal_position()), Instant::now());
    hop.take_traffic();
    if is_idle {
        sleep(Duration::from_secs(LOAD_SECONDS));
    } else {
        let pace = [format!("--rate={}", load.transactions_a_second), format!("--time={LOAD_SECONDS}")];
        server.tool("pgbench").args(["--no-vacuum", "--client=2"]).args(pace).text();
    }
    let (wal_bytes, months) = (lsn(&server.wal_position()) - start, started.elapsed().div_duration_f64(MONTH));
    // The last merge counts too, since in a month every part is merged.
    if !is_idle {
        finish_segment(&server, &mut shipper);
        sleep(SETTLING);
    }
    let traffic = hop.take_traffic();
    let most_objects = segments(&minio).into_values().rev().skip(1).map(|pieces| pieces.len()).max();
    let gb_a_month = |bytes: f64| bytes / months / (1e3 * MB);
    [
        traffic.pieces as f64,
        if is_idle { f64::NAN } else { traffic.requests as f64 / traffic.pieces as f64 },
        most_objects.expect("a finished segment") as f64,
        traffic.requests as f64 / months / 1e3,
        gb_a_month(wal_bytes as f64),
        gb_a_month(traffic.uploaded_bytes as f64),
        gb_a_month(kept_bytes() - kept_before),
    ]
}
