//! Compares the memory and time of commands on a WAL archive with 90 days of unmerged pieces, and on one with a day's.
//!
//! A piece is an object of the archive, and holds part of a WAL segment. Each archive has a real backup and real WAL at
//! either end. The pieces between are links to a placeholder, under the names that a shipper gives them, and
//! `pg_resetwal` moves the server past them. Nothing that is measured reads them.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, beneath};
use tiptoe_e2e::postgres::{Server, hand_to_owner};
use tiptoe_e2e::shipper::{Shipper, lsn};
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::measure::{peak_memory_mib, remove_dir, sync_file_system};
use crate::options::BenchOptions;
use crate::table::{Reference, Table};

/// That is one every 5 seconds, which is how often a shipper with the default delay stores one.
const PIECES_PER_DAY: u64 = 17_280;
const PIECES_PER_SEGMENT: u64 = 512;
const SEGMENT_BYTES: u64 = 16 << 20;
const COMMAND_COLUMNS: [&str; 4] = ["prune", "list", "verify --quick", "restore"];

pub fn run(options: &BenchOptions, scratch: &Scratch) -> Vec<Table> {
    let new_table = |title, columns: &[&'static str]| Table::new(title, columns, Reference::FirstRow);
    let mut memory = new_table("Peak memory in MiB, by the age of the archive", &COMMAND_COLUMNS);
    let mut seconds = new_table("Seconds, by the age of the archive", &COMMAND_COLUMNS);
    let mut shipping = new_table("A shipper, by the age of the archive", &["To its first piece ms", "Peak memory MiB"]);
    let mut deleting = new_table("A prune that deletes all those pieces", &["Peak memory MiB", "Seconds"]);

    let archives = [1, 90].map(|days| AgedArchive::build(scratch, days));
    for _ in 0..options.rounds {
        for archive in &archives {
            let shipper = archive.measure_shipper();
            shipping.add(&archive.name, &[shipper.first_piece_millis, shipper.peak_memory_mib]);
            let usages = [
                archive.measure_command(&["prune", "--keep-last=2"]),
                archive.measure_command(&["list"]),
                archive.measure_command(&["verify", "--quick"]),
                archive.measure_restore(),
            ];
            memory.add(&archive.name, &usages.map(|usage| usage.peak_memory_mib));
            seconds.add(&archive.name, &usages.map(|usage| usage.seconds));
        }
    }
    for archive in archives {
        let prune = archive.measure_command(&["prune", "--keep-last=1"]);
        deleting.add(&archive.name, &[prune.peak_memory_mib, prune.seconds]);
        assert!(beneath(&archive.timeline_folder).len() < 100, "the prune left the old pieces");
        archive.server.stop();
        remove_dir(&archive.dir);
    }
    vec![shipping, memory, seconds, deleting]
}

/// A running server, and a repository with two backups of it that have many pieces between them.
struct AgedArchive {
    /// The archive's rows in the tables have this name.
    name: String,
    /// This holds the server's data and the repository.
    dir: PathBuf,
    server: Server,
    tiptoe: Tiptoe,
    /// This folder of the repository holds a folder for each segment.
    timeline_folder: PathBuf,
}

#[derive(Clone, Copy)]
struct CommandUsage {
    peak_memory_mib: f64,
    seconds: f64,
}

struct ShipperUsage {
    /// The time from the shipper's start until it has stored a piece.
    first_piece_millis: f64,
    /// This includes the shipper's first survey, in which it lists the whole archive.
    peak_memory_mib: f64,
}

impl AgedArchive {
    fn build(scratch: &Scratch, days: u64) -> Self {
        let dir = scratch.path(&format!("aged-{days}"));
        fs::create_dir(&dir).expect("room in scratch");
        hand_to_owner(&dir);
        let server = Server::create(18, &dir.join("data"), &[]);
        server.sql("CREATE TABLE t (n int)");
        let tiptoe = Tiptoe::new(dir.join("repository")).login(&server);

        back_up_and_ship(&tiptoe, &server);
        let segment_count = (days * PIECES_PER_DAY).div_ceil(PIECES_PER_SEGMENT);
        let skipped_segments = current_segment(&server)..current_segment(&server) + segment_count;
        restart_at_segment(&server, skipped_segments.end);
        back_up_and_ship(&tiptoe, &server);

        let timeline_folder = find_timeline_folder(&dir.join("repository"));
        for segment in skipped_segments {
            let folder = segment_folder(&timeline_folder, segment);
            fill_with_placeholders(&folder, &dir.join("placeholder")).expect("room in scratch");
        }
        sync_file_system(&dir);
        let name = format!("{} pieces", segment_count * PIECES_PER_SEGMENT);
        Self { name, dir, server, tiptoe, timeline_folder }
    }

    /// Starts a shipper that has some new WAL to store, and stops it after its first survey of the archive.
    fn measure_shipper(&self) -> ShipperUsage {
        self.server.sql("INSERT INTO t VALUES (3)");
        let folder = segment_folder(&self.timeline_folder, current_segment(&self.server));
        let pieces_before = count_pieces(&folder);
        let started = Instant::now();
        // Starting a shipper waits for it, and its first piece may come sooner, so another thread watches for that.
        let (time_to_first_piece, mut shipper) = thread::scope(|scope| {
            let watcher = scope.spawn(|| time_next_piece(&folder, pieces_before, started));
            let shipper = Shipper::start(&self.tiptoe, &self.server, &["--max-delay=10s"]);
            (watcher.join().expect("a piece"), shipper)
        });

        let status = shipper.wait_for("its survey", |status| status["survey"].is_object());
        assert_eq!(status["survey"]["windows"].as_array().map(Vec::len), Some(1), "the archive has a gap: {status}");
        let peak_memory_mib = peak_memory_mib(&shipper.process.child().id().to_string());
        shipper.stop();
        ShipperUsage { first_piece_millis: time_to_first_piece.as_secs_f64() * 1e3, peak_memory_mib }
    }

    /// Runs `tiptoe` with these arguments under GNU time, and asserts that it succeeds.
    fn measure_command(&self, arguments: &[&str]) -> CommandUsage {
        let report_file = self.dir.join("cost");
        let gnu_time = ["time", "--format=%M %e", "--output", &report_file.to_string_lossy()];
        let mut command = self.tiptoe.under(&gnu_time, arguments);
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default()).text();

        let report = fs::read_to_string(&report_file).expect("the report of GNU time");
        let figures: Vec<f64> = report.split_whitespace().flat_map(str::parse).collect();
        let peak_memory_kib = figures[0];
        CommandUsage { peak_memory_mib: peak_memory_kib / 1024.0, seconds: figures[1] }
    }

    /// Measures a restore to the latest point, and asserts that it has all the server's rows.
    fn measure_restore(&self) -> CommandUsage {
        let restored_dir = self.dir.join("restored");
        let usage = self.measure_command(&["restore", &restored_dir.to_string_lossy()]);
        hand_to_owner(&restored_dir);
        let restored = Server::judge(18, &restored_dir);
        let count_rows = "SELECT count(*) FROM t";
        assert_eq!(restored.sql(count_rows), self.server.sql(count_rows));
        drop(restored);
        remove_dir(&restored_dir);
        usage
    }
}

/// Takes a full backup while a shipper runs, and has the shipper store real WAL until a new segment has begun.
fn back_up_and_ship(tiptoe: &Tiptoe, server: &Server) {
    let mut shipper = Shipper::start(tiptoe, server, &[]);
    tiptoe.back_up(&server.dir, &["--type=full"]);
    server.sql("INSERT INTO t VALUES (1); SELECT pg_switch_wal(); INSERT INTO t VALUES (2)");
    shipper.catch_up(server);
    shipper.stop();
}

/// Returns the number of the segment that the server is writing.
fn current_segment(server: &Server) -> u64 {
    lsn(&server.wal_position()) / SEGMENT_BYTES
}

/// Makes the server skip ahead in its WAL, so that it goes on in the segment of this number.
fn restart_at_segment(server: &Server, segment: u64) {
    server.stop();
    // A WAL file is named by its timeline, and by its segment's number in two parts.
    let wal_file = format!("00000001{:08X}{:08X}", segment / 256, segment % 256);
    server.tool("pg_resetwal").args(["--next-wal-file", &wal_file]).arg(&server.dir).text();
    server.start();
}

/// Finds the folder of the repository's one timeline, which lies two levels above any piece.
fn find_timeline_folder(repository: &Path) -> PathBuf {
    let piece = beneath(&repository.join("wal")).into_iter().find(|path| is_piece(path)).expect("shipped WAL");
    piece.ancestors().nth(2).expect("a timeline's folder").to_owned()
}

/// A segment's folder is named by the LSN at which the segment starts.
fn segment_folder(timeline_folder: &Path, segment: u64) -> PathBuf {
    timeline_folder.join(format!("{:016X}", segment * SEGMENT_BYTES))
}

/// Replaces a segment's folder with one whose pieces, going by their names, cover the whole segment.
fn fill_with_placeholders(folder: &Path, placeholder: &Path) -> io::Result<()> {
    let piece_bytes = SEGMENT_BYTES / PIECES_PER_SEGMENT;
    remove_dir(folder);
    fs::create_dir(folder)?;
    // A file can have only so many links, so each segment has its own placeholder.
    fs::write(placeholder, "placeholder")?;
    for number in 0..PIECES_PER_SEGMENT {
        let start = number * piece_bytes;
        let end = start + piece_bytes;
        fs::hard_link(placeholder, folder.join(format!("{start:08X}-{end:08X}-next-{number:032x}.wal")))?;
    }
    fs::remove_file(placeholder)
}

/// Waits until the number of pieces in a segment's folder changes, and returns the time since `started`.
fn time_next_piece(folder: &Path, pieces_before: usize, started: Instant) -> Duration {
    while count_pieces(folder) == pieces_before {
        assert!(started.elapsed() < Duration::from_secs(60), "no piece was stored");
        thread::sleep(Duration::from_millis(1));
    }
    started.elapsed()
}

fn count_pieces(folder: &Path) -> usize {
    let entries = fs::read_dir(folder).expect("a shipped segment").flatten();
    entries.filter(|entry| is_piece(&entry.path())).count()
}

fn is_piece(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "wal")
}
