//! A direct backup leaves the page cache as it found it.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::slice;
use std::time::{Duration, SystemTime};

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree, beneath, cached_bytes, evict};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

/// The files whose pages in the cache a backup must leave as they are.
struct WatchedFiles {
    /// Every file of every database.
    data: Vec<PathBuf>,
    /// A table that is cached before each backup.
    warm: PathBuf,
    /// A copy of that table outside the cluster, which is cached with it and which no backup reads.
    control: PathBuf,
}

impl WatchedFiles {
    /// Resets the cache, backs up, and returns by how much more of the data is cached than before.
    fn bytes_cached_by_backup(&self, tiptoe: &Tiptoe, server: &Server, io_mode: &str) -> u64 {
        evict(&[&self.data[..], slice::from_ref(&self.control)].concat());
        server.sql("SELECT count(*) FROM pg_roles");
        fs::read(&self.warm).unwrap();
        fs::read(&self.control).unwrap();

        let before = cached_bytes(&self.data);
        tiptoe.backup(&server.dir).args(["--io-mode", io_mode]).text();
        cached_bytes(&self.data).saturating_sub(before)
    }
}

#[test]
fn direct_reads_add_and_evict_nothing_where_buffered_reads_fill_the_cache() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    server.configure("autovacuum = off");
    server.load_pgbench(5);
    server.sql("CREATE TABLE warm AS SELECT generate_series(1, 300000); VACUUM warm");
    server.restart();
    let warm = server.file_of("warm");
    let cold = [server.file_of("pgbench_accounts")];

    let tiptoe = Tiptoe::new(scratch.path("repo")).login(&server);
    // The server itself caches what the login touches, so that is done once beforehand.
    tiptoe.backup(&server.dir).text();
    let data = [beneath(&server.dir.join("base")), beneath(&server.dir.join("global"))].concat();
    let control = scratch.path("control");
    fs::copy(&warm, &control).unwrap();
    let watched = WatchedFiles { data, warm, control };

    for mode in ["auto", "direct"] {
        // The allowance is for the backup's own session, whose backend reads catalogs.
        assert!(watched.bytes_cached_by_backup(&tiptoe, &server, mode) < 512 << 10);
        assert_eq!(cached_bytes(&cold), 0);
        // Some kernels drop idle pages by themselves, so the table is held against a file that nobody read.
        let table = cached_bytes(slice::from_ref(&watched.warm));
        let control = cached_bytes(slice::from_ref(&watched.control));
        let is_about_as_warm = table > 0 && table * 10 >= control * 9;
        assert!(is_about_as_warm, "{table} bytes of the table are cached, and {control} of the control");
    }
    assert_eq!(cached_bytes(&beneath(&scratch.path("repo/data"))), 0, "nor does the repository fill it");

    let cold_bytes = cold[0].metadata().unwrap().len();
    assert!(watched.bytes_cached_by_backup(&tiptoe, &server, "buffered") > cold_bytes * 9 / 10);
}

#[test]
fn reads_are_direct_and_of_the_planned_size() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 12 << 20);
    let log = scratch.path("strace");
    let strace = ["strace", "-f", "-y", "-s0", "-e", "trace=openat,pread64", "-o", log.to_str().unwrap()];

    let tiptoe = Tiptoe::new(scratch.path("repo"));
    tiptoe.under(&strace, &["backup", "--read-size=4MiB", "--io-mode=direct"]).arg(&source).text();

    let log = fs::read_to_string(log).unwrap();
    let opens: Vec<_> = log.lines().filter(|line| line.contains("\"noise\"")).collect();
    assert!(!opens.is_empty(), "{log}");
    assert!(opens.iter().all(|line| line.contains("O_DIRECT|")), "{log}");
    assert_eq!(log.lines().filter(|line| line.ends_with("= 4194304")).count(), 3, "{log}");
}

#[test]
fn where_o_direct_does_nothing_the_backup_falls_back_and_says_so() {
    let memory = Scratch::inside(Path::new("/dev/shm"));
    let source = memory.dir_with_noise("source", 3 << 20);
    let tiptoe = Tiptoe::new(memory.path("repo"));
    let outcome = tiptoe.backup(&source).arg("--io-mode=direct").outcome().ok();
    assert!(outcome.stderr.contains("falling back to buffered reads: the directory is in memory"), "{outcome:?}");
    assert_eq!(tiptoe.show()["plan"]["ioMode"], "buffered");

    tiptoe.restore(&memory.path("target")).text();
    assert_same_tree(&source, &memory.path("target"));
}

#[test]
fn auto_reads_a_file_that_is_being_written_through_the_cache_and_leaves_none_of_it() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 32 << 20);
    let log = scratch.path("strace");
    let path = [source.join("noise")];
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    let file = fs::File::options().write(true).open(&path[0]).unwrap();
    let strace = ["strace", "-f", "-y", "-s0", "-e", "trace=pread64,preadv2", "-o", log.to_str().unwrap()];

    // The second round makes this kernel seem to lack RWF_DONTCACHE.
    for (name, injection) in [("new", &[][..]), ("old", &["-e", "inject=preadv2:error=EOPNOTSUPP:when=1..1"])] {
        evict(&path);
        // Dirty pages stay cached whatever else the machine does, and a direct read would flush them.
        file.write_all_at(&vec![7; 3 << 20], 1 << 20).unwrap();
        file.set_modified(SystemTime::now() + Duration::from_secs(4)).unwrap();
        tiptoe.under(&[&strace, injection].concat(), &["backup", "--readers=1"]).arg(&source).text();

        // The probe for O_DIRECT reads the first page; no other read may be a direct one.
        let log = fs::read_to_string(&log).unwrap();
        let reads: Vec<_> = log.lines().filter(|line| line.contains("noise>")).collect();
        assert!(!reads.is_empty(), "{log}");
        assert!(reads.iter().filter(|line| line.contains("pread64(")).count() <= 1, "{log}");
        assert_eq!(cached_bytes(&path), 3 << 20, "{name}");

        tiptoe.restore(&scratch.path(name)).text();
        assert_same_tree(&source, &scratch.path(name));
    }
}
