//! Measures how long a backup stalls a writer in the worst case, in each of tiptoe's I/O modes.
//!
//! The writer puts pages into the cached quarter of the one file that the backup is reading.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tiptoe_e2e::command::{Run, Running};
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::measure::{cached_mib, remove_dir, sync_and_evict};
use crate::options::BenchOptions;
use crate::table::{Reference, Table, percentile};

const COLUMNS: [&str; 5] = ["Write p50 ms", "Write p99 ms", "Longest ms", "Cached before MiB", "Cached after MiB"];
const FILE_BYTES: u64 = 1 << 30;
/// This much of the file, from its start, is cached and written to.
const HOT_BYTES: u64 = FILE_BYTES / 4;
const PAGE: [u8; 8192] = [7; 8192];
/// Each write lands this many pages after the last. It is a prime, so the writes come to every hot page in turn.
const STRIDE_PAGES: u64 = 7919;
const PAUSE_BETWEEN_WRITES: Duration = Duration::from_micros(200);

/// This wrapper makes the kernel seem to lack `RWF_DONTCACHE`, by refusing each thread's first use of it.
const AS_ON_AN_OLD_KERNEL: [&str; 7] = [
    "strace",
    "--follow-forks",
    "--seccomp-bpf",
    "--output=/dev/null",
    "--trace=preadv2",
    "--inject=preadv2:error=EOPNOTSUPP:when=1..1",
    "--",
];

/// One way for the backup to read, which has a row in the table.
struct ReadMethod {
    name: &'static str,
    io_mode: &'static str,
    /// The backup runs through this program, if there is one.
    wrapper: &'static [&'static str],
}

const READ_METHODS: [ReadMethod; 4] = [
    ReadMethod { name: "buffered", io_mode: "buffered", wrapper: &[] },
    ReadMethod { name: "direct", io_mode: "direct", wrapper: &[] },
    ReadMethod { name: "auto", io_mode: "auto", wrapper: &[] },
    ReadMethod { name: "auto, no RWF_DONTCACHE", io_mode: "auto", wrapper: &AS_ON_AN_OLD_KERNEL },
];

pub fn run(options: &BenchOptions, scratch: &Scratch) -> Vec<Table> {
    let source_dir = scratch.path("stall");
    let in_memory = Scratch::inside(Path::new("/dev/shm"));
    let repository = in_memory.path("repository");
    fs::create_dir(&source_dir).expect("room in scratch");
    let file = WrittenFile::create(source_dir.join("table"));

    let mut table = Table::new("8 KiB writes into a 1 GiB file while it is backed up", &COLUMNS, Reference::None);
    for _ in 0..options.rounds {
        for method in &READ_METHODS {
            sync_and_evict(&source_dir);
            file.cache_hot_pages();
            let cached_before_mib = file.cached_mib();

            let mut command = Tiptoe::new(&repository).under(method.wrapper, &["backup", "--io-mode", method.io_mode]);
            let mut backup = command.arg(&source_dir).start();
            let mut write_millis = file.time_writes_during(&mut backup);
            backup.finish().ok();

            write_millis.sort_by(f64::total_cmp);
            let [p50, p99, longest] = [0.5, 0.99, 1.0].map(|share| percentile(&write_millis, share));
            table.add(method.name, &[p50, p99, longest, cached_before_mib, file.cached_mib()]);
            remove_dir(&repository);
        }
    }
    remove_dir(&source_dir);
    vec![table]
}

/// The file that stands for a table, which is written to while the backup reads it.
struct WrittenFile {
    path: PathBuf,
    file: File,
}

impl WrittenFile {
    fn create(path: PathBuf) -> Self {
        let mut file = File::create(&path).expect("room in scratch");
        io::copy(&mut io::repeat(1).take(FILE_BYTES), &mut file).expect("room in scratch");
        Self { path, file }
    }

    /// Brings the hot pages into the cache by writing them, and leaves only the first of them dirty.
    fn cache_hot_pages(&self) {
        for offset in (0..HOT_BYTES).step_by(PAGE.len()) {
            self.write_page(offset);
        }
        self.file.sync_all().expect("a write");
        self.write_page(0);
    }

    /// Writes scattered hot pages until `backup` ends, and returns how many milliseconds each write took.
    fn time_writes_during(&self, backup: &mut Running) -> Vec<f64> {
        let mut write_millis = Vec::new();
        while backup.is_alive() {
            let offset = write_millis.len() as u64 * STRIDE_PAGES * PAGE.len() as u64 % HOT_BYTES;
            let started = Instant::now();
            self.write_page(offset);
            write_millis.push(started.elapsed().as_secs_f64() * 1e3);
            std::thread::sleep(PAUSE_BETWEEN_WRITES);
        }
        write_millis
    }

    fn write_page(&self, offset: u64) {
        self.file.write_all_at(&PAGE, offset).expect("a write");
    }

    fn cached_mib(&self) -> f64 {
        cached_mib(std::slice::from_ref(&self.path))
    }
}
