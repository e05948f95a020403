//! Counts what shipping WAL asks of S3, with a proxy in front of MinIO, and scales that to a month.
//!
//! The shipper stores a WAL segment as one or more objects, called pieces, and merges them once the segment is
//! finished. These are counts and not times, so the databases run side by side.

use std::collections::BTreeMap;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::hop::Hop;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::shipper::{Shipper, lsn};
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::measure::GB;
use crate::table::{Reference, Table};

/// This is long enough for everything that a shipper does more often than once an hour.
const LOAD_SECONDS: u64 = 250;
/// A shipper deletes the merged pieces of a finished segment within 40 seconds.
const TIME_TO_MERGE: Duration = Duration::from_secs(50);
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

/// How busy a database is, and how long its shipper may hold WAL back. Each profile has a row in the table.
#[derive(Clone, Copy)]
struct LoadProfile {
    name: &'static str,
    transactions_per_second: u32,
    max_delay: &'static str,
}

const PROFILES: [LoadProfile; 4] = [
    LoadProfile { name: "Idle", transactions_per_second: 0, max_delay: "10s" },
    LoadProfile { name: "Quiet, 2 commits a second", transactions_per_second: 2, max_delay: "10s" },
    LoadProfile { name: "Busy, 500 commits a second", transactions_per_second: 500, max_delay: "10s" },
    // With this delay, hundreds of pieces share one segment.
    LoadProfile { name: "Quiet, with a delay of 1 s", transactions_per_second: 2, max_delay: "1s" },
];

impl LoadProfile {
    fn is_idle(self) -> bool {
        self.transactions_per_second == 0
    }

    /// Puts this load on the server, and returns after [`LOAD_SECONDS`].
    fn run_on(self, server: &Server) {
        if self.is_idle() {
            sleep(Duration::from_secs(LOAD_SECONDS));
            return;
        }
        let mut pgbench = server.tool("pgbench");
        pgbench.args(["--no-vacuum", "--client=2"]);
        pgbench.args([format!("--rate={}", self.transactions_per_second), format!("--time={LOAD_SECONDS}")]);
        pgbench.text();
    }
}

pub fn run(scratch: &Scratch) -> Vec<Table> {
    let mut table = Table::new("Shipping pgbench's WAL to MinIO, scaled to 30 days", &COLUMNS, Reference::None);
    thread::scope(|scope| {
        let threads = PROFILES.map(|profile| scope.spawn(move || measure_traffic(profile, scratch)));
        for (profile, thread) in PROFILES.iter().zip(threads) {
            table.add(profile.name, &thread.join().expect("a measurement"));
        }
    });
    vec![table]
}

/// Returns a value for each of [`COLUMNS`].
fn measure_traffic(profile: LoadProfile, scratch: &Scratch) -> [f64; 7] {
    let mut database = ShippedDatabase::start(profile, scratch);
    let kept_bytes_before = database.kept_bytes();
    let start_lsn = lsn(&database.server.wal_position());
    let started = Instant::now();
    // The requests of setting up do not count.
    database.hop.take_traffic();

    profile.run_on(&database.server);
    let wal_bytes = lsn(&database.server.wal_position()) - start_lsn;
    let months = started.elapsed().div_duration_f64(MONTH);
    // The last merge counts too, since in a month every piece is merged.
    if !profile.is_idle() {
        database.finish_segment();
        sleep(TIME_TO_MERGE);
    }

    let traffic = database.hop.take_traffic();
    let requests_per_piece = if profile.is_idle() { f64::NAN } else { traffic.requests as f64 / traffic.pieces as f64 };
    let gb_per_month = |bytes: f64| bytes / months / GB;
    [
        traffic.pieces as f64,
        requests_per_piece,
        database.most_pieces_in_a_finished_segment() as f64,
        traffic.requests as f64 / months / 1e3,
        gb_per_month(wal_bytes as f64),
        gb_per_month(traffic.uploaded_bytes as f64),
        gb_per_month(database.kept_bytes() - kept_bytes_before),
    ]
}

/// A server whose shipper reaches MinIO through a counting proxy. The shipper comes first, so that it stops first.
struct ShippedDatabase {
    shipper: Shipper,
    hop: Hop,
    minio: Minio,
    server: Server,
}

impl ShippedDatabase {
    /// Starts everything and takes a backup, and returns once the shipper has no more work from that.
    fn start(profile: LoadProfile, scratch: &Scratch) -> Self {
        let server = Server::create(18, &scratch.path(profile.name), &[]);
        server.configure("checkpoint_completion_target = 0.9\nshared_buffers = 64MB");
        server.restart();
        if !profile.is_idle() {
            server.load_pgbench(2);
        }
        server.sql("CHECKPOINT");

        let minio = Minio::start(None);
        let hop = Hop::to(minio.port);
        let tiptoe = Tiptoe::on_s3(&hop.url, "backups").login(&server);
        let shipper = Shipper::start(&tiptoe, &server, &[&format!("--max-delay={}", profile.max_delay)]);
        tiptoe.back_up(&server.dir, &[]);

        let mut database = Self { shipper, hop, minio, server };
        database.finish_segment();
        database.shipper.wait_for("a window", |status| status["survey"]["windows"][0].is_object());
        sleep(TIME_TO_MERGE);
        database
    }

    /// Makes the server go on in a new segment, and waits until the shipper has followed it there.
    fn finish_segment(&mut self) {
        self.server.sql("SELECT pg_switch_wal(); SELECT pg_current_xact_id()");
        self.shipper.catch_up(&self.server);
    }

    /// Returns the size of all the pieces in the store.
    fn kept_bytes(&self) -> f64 {
        self.list_piece_sizes().into_values().flatten().sum::<u64>() as f64
    }

    fn most_pieces_in_a_finished_segment(&self) -> usize {
        let mut segments = self.list_piece_sizes();
        // The last segment is still being written.
        segments.pop_last();
        segments.values().map(Vec::len).max().expect("a finished segment")
    }

    /// Lists the sizes of each segment's pieces, by the segment's folder. The folders sort in the order of the WAL.
    fn list_piece_sizes(&self) -> BTreeMap<String, Vec<u64>> {
        let mut segments: BTreeMap<String, Vec<u64>> = BTreeMap::new();
        for (key, bytes) in self.minio.objects() {
            if key.ends_with(".wal") {
                let (folder, _) = key.rsplit_once('/').expect("a segment's folder");
                segments.entry(folder.to_owned()).or_default().push(bytes);
            }
        }
        segments
    }
}
