//! An archive with 90 days of unmerged pieces, against one with a day's.
//!
//! Each has a real backup and real WAL at either end. The pieces between are links to a placeholder, under the names
//! that a shipper gives them, and `pg_resetwal` moves the server past them. Nothing that is measured reads them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, beneath};
use tiptoe_e2e::postgres::{Server, hand_to_owner};
use tiptoe_e2e::shipper::{Shipper, lsn};
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::Options;
use crate::measure::{memory_mib, remove};
use crate::table::{Reference, Table};

/// One every 5 seconds, which is how often the default delay stores one.
const PIECES_A_DAY: u64 = 17_280;
const SEGMENT_BYTES: u64 = 16 << 20;
const PIECES_IN_SEGMENT: u64 = 512;
const COMMANDS: [&str; 4] = ["prune", "list", "verify --quick", "restore"];

struct Aged {
    name: String,
    dir: PathBuf,
    server: Server,
    tiptoe: Tiptoe,
    /// Holds a folder for each segment.
    timeline_folder: PathBuf,
}

pub fn run(options: &Options, scratch: &Scratch) -> Vec<Table> {
    let table = |title, columns: &[&'static str]| Table::new(title, columns, Reference::FirstRow);
    let mut memory = table("Peak memory in MiB, by the age of the archive", &COMMANDS);
    let mut seconds = table("Seconds, by the age of the archive", &COMMANDS);
    let mut shipping = table("A shipper, by the age of the archive", &["To its first piece ms", "Peak memory MiB"]);
    let mut deleting = table("A prune that deletes all those pieces", &["Peak memory MiB", "Seconds"]);
    let archives = [1, 90].map(|days| Aged::build(scratch, days));
    for aged in (0..options.rounds).flat_map(|_| &archives) {
        shipping.add(&aged.name, &aged.measure_shipper());
        let costs = [
            aged.measure(&["prune", "--keep-last=2"]),
            aged.measure(&["list"]),
            aged.measure(&["verify", "--quick"]),
            aged.measure_restore(),
        ];
        memory.add(&aged.name, &costs.map(|[mib, _]| mib));
        seconds.add(&aged.name, &costs.map(|[_, seconds]| seconds));
    }
    for aged in archives {
        deleting.add(&aged.name, &aged.measure(&["prune", "--keep-last=1"]));
        assert!(beneath(&aged.timeline_folder).len() < 100, "the prune left the old pieces");
        aged.server.stop();
        remove(&aged.dir);
    }
    vec![shipping, memory, seconds, deleting]
}

fn current_segment(server: &Server) -> u64 {
    lsn(&server.wal_position()) / SEGMENT_BYTES
}

fn segment_folder(timeline_folder: &Path, segment: u64) -> PathBuf {
    timeline_folder.join(format!("{:016X}", segment * SEGMENT_BYTES))
}

fn fill_segment(folder: &Path, placeholder: &Path) -> std::io::Result<()> {
    let piece_bytes = SEGMENT_BYTES / PIECES_IN_SEGMENT;
    remove(folder);
    fs::create_dir(folder)?;
    // A file can have only so many links, so each segment has its own.
    fs::write(placeholder, "placeholder")?;
    for number in 0..PIECES_IN_SEGMENT {
        let (from, to) = (number * piece_bytes, (number + 1) * piece_bytes);
        fs::hard_link(placeholder, folder.join(format!("{from:08X}-{to:08X}-next-{number:032x}.wal")))?;
    }
    fs::remove_file(placeholder)
}

impl Aged {
    fn build(scratch: &Scratch, days: u64) -> Self {
        let (dir, segments) =
            (scratch.path(&format!("aged-{days}")), (days * PIECES_A_DAY).div_ceil(PIECES_IN_SEGMENT));
        fs::create_dir(&dir).expect("room in scratch");
        hand_to_owner(&dir);
        let server = Server::create(18, &dir.join("data"), &[]);
        server.sql("CREATE TABLE t (n int)");
        let tiptoe = Tiptoe::new(dir.join("repository")).login(&server);
        let back_up_and_ship = || {
            let mut shipper = Shipper::start(&tiptoe, &server, &[]);
            tiptoe.back_up(&server.dir, &["--type=full"]);
            server.sql("INSERT INTO t VALUES (1); SELECT pg_switch_wal(); INSERT INTO t VALUES (2)");
            shipper.catch_up(&server);
            shipper.stop();
        };
        back_up_and_ship();
        let skipped = current_segment(&server)..current_segment(&server) + segments;
        server.stop();
        let next_file = format!("00000001{:08X}{:08X}", skipped.end / 256, skipped.end % 256);
        server.tool("pg_resetwal").args(["--next-wal-file", &next_file]).arg(&server.dir).text();
        server.start();
        back_up_and_ship();

        let is_piece = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "wal");
        let piece = beneath(&dir.join("repository/wal")).into_iter().find(is_piece).expect("shipped WAL");
        let timeline_folder = piece.ancestors().nth(2).expect("a timeline's folder").to_owned();
        for segment in skipped {
            fill_segment(&segment_folder(&timeline_folder, segment), &dir.join("placeholder"))
                .expect("room in scratch");
        }
        std::process::Command::new("sync").arg("-f").arg(&dir).text();
        Self { name: format!("{} pieces", segments * PIECES_IN_SEGMENT), dir, server, tiptoe, timeline_folder }
    }

    /// The peak includes the shipper's first survey, which lists the whole archive.
    fn measure_shipper(&self) -> [f64; 2] {
        self.server.sql("INSERT INTO t VALUES (3)");
        let folder = segment_folder(&self.timeline_folder, current_segment(&self.server));
        let is_piece = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().ends_with(".wal");
        let pieces = || fs::read_dir(&folder).expect("a shipped segment").flatten().filter(is_piece).count();
        let (before, started) = (pieces(), Instant::now());
        let (first_piece, mut shipper) = std::thread::scope(|scope| {
            let watcher = scope.spawn(|| {
                while pieces() == before {
                    assert!(started.elapsed() < Duration::from_secs(60), "no piece was stored");
                    std::thread::sleep(Duration::from_millis(1));
                }
                started.elapsed()
            });
            let shipper = Shipper::start(&self.tiptoe, &self.server, &["--max-delay=10s"]);
            (watcher.join().expect("a piece"), shipper)
        });
        let status = shipper.wait_for("its survey", |status| status["survey"].is_object());
        assert_eq!(status["survey"]["windows"].as_array().map(Vec::len), Some(1), "the archive has a gap: {status}");
        let peak = memory_mib(&shipper.process.child().id().to_string(), "VmHWM");
        shipper.stop();
        [first_piece.as_secs_f64() * 1e3, peak]
    }

    /// Returns the peak memory in MiB, and the seconds.
    fn measure(&self, arguments: &[&str]) -> [f64; 2] {
        let report = self.dir.join("cost");
        let mut command =
            self.tiptoe.under(&["time", "--format=%M %e", "--output", &report.to_string_lossy()], arguments);
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default()).text();
        let report = fs::read_to_string(report).expect("the report of GNU time");
        let figures: Vec<f64> = report.split_whitespace().flat_map(str::parse).collect();
        [figures[0] / 1024.0, figures[1]]
    }

    fn measure_restore(&self) -> [f64; 2] {
        let dir = self.dir.join("restored");
        let cost = self.measure(&["restore", &dir.to_string_lossy()]);
        hand_to_owner(&dir);
        let rows = "SELECT count(*) FROM t";
        assert_eq!(Server::judge(18, &dir).sql(rows), self.server.sql(rows));
        remove(&dir);
        cost
    }
}
