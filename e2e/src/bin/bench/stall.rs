//! The worst case for a writer: it writes pages into the cached quarter of the one file that is being read.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, cached_bytes};
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::Options;
use crate::measure::{MIB, chill, remove};
use crate::table::{Reference, Table, percentile};

const FILE_BYTES: u64 = 1 << 30;
const PAGE: [u8; 8192] = [7; 8192];
/// Makes the kernel seem to lack `RWF_DONTCACHE`, by refusing each thread's first use of it.
const OLD_KERNEL: [&str; 7] = [
    "strace",
    "--follow-forks",
    "--seccomp-bpf",
    "--output=/dev/null",
    "--trace=preadv2",
    "--inject=preadv2:error=EOPNOTSUPP:when=1..1",
    "--",
];

pub fn run(options: &Options, scratch: &Scratch) -> Vec<Table> {
    let (source, memory) = (scratch.path("stall"), Scratch::inside(Path::new("/dev/shm")));
    let (path, repository) = ([source.join("table")], memory.path("repository"));
    fs::create_dir(&source).expect("room in scratch");
    let file = File::create(&path[0]).expect("room in scratch");
    io::copy(&mut io::repeat(1).take(FILE_BYTES), &mut &file).expect("room in scratch");

    let columns = ["Write p50 ms", "Write p99 ms", "Longest ms", "Cached before MiB", "Cached after MiB"];
    let mut table = Table::new("8 KiB writes into a 1 GiB file while it is backed up", &columns, Reference::None);
    let arms = [
        ("buffered", "buffered", &[][..]),
        ("direct", "direct", &[]),
        ("auto", "auto", &[]),
        ("auto, no RWF_DONTCACHE", "auto", &OLD_KERNEL),
    ];
    for (name, mode, wrapper) in (0..options.rounds).flat_map(|_| arms) {
        chill(&source);
        (0..FILE_BYTES / 4)
            .step_by(PAGE.len())
            .try_for_each(|offset| file.write_all_at(&PAGE, offset))
            .expect("a write");
        file.sync_all().and_then(|()| file.write_all_at(&PAGE, 0)).expect("a write");
        let before = cached_bytes(&path) as f64;

        let mut backup = Tiptoe::new(&repository).under(wrapper, &["backup", "--io-mode", mode]).arg(&source).start();
        let mut millis = Vec::new();
        while backup.is_alive() {
            let (offset, started) = (millis.len() as u64 * 7919 * PAGE.len() as u64 % (FILE_BYTES / 4), Instant::now());
            file.write_all_at(&PAGE, offset).expect("a write");
            millis.push(started.elapsed().as_secs_f64() * 1e3);
            std::thread::sleep(Duration::from_micros(200));
        }
        backup.finish().ok();
        millis.sort_by(f64::total_cmp);
        let [p50, p99, longest] = [0.5, 0.99, 1.0].map(|share| percentile(&millis, share));
        table.add(name, &[p50, p99, longest, before / MIB, cached_bytes(&path) as f64 / MIB]);
        remove(&repository);
    }
    remove(&source);
    vec![table]
}
