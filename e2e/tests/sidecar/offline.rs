//! Stopped clusters and plain directories come back byte for byte.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::SystemTime;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree, noise};
use tiptoe_e2e::postgres::{Server, hand_to_owner};
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

#[test]
fn a_stopped_cluster_keeps_even_its_unlogged_tables() {
    for major in [14, 18] {
        let scratch = Scratch::default();
        let server =
            Server::create(major, &scratch.path("data"), &[&format!("--waldir={}", scratch.path("wal").display())]);
        server.sql("CREATE UNLOGGED TABLE t AS SELECT 42");
        server.stop();

        let tiptoe = Tiptoe::new(scratch.path("repo"));
        tiptoe.backup(&server.dir).text();
        assert_eq!(tiptoe.show()["source"], "stopped");
        assert_eq!(tiptoe.restore_and_judge(major, &scratch.path("restored")).sql("TABLE t"), "42");
    }
}

#[test]
fn a_copy_is_cut_loose_from_its_sources_directory_and_archive() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    server.stop();
    server.configure(&format!(
        "data_directory = '{}'\narchive_mode = on\narchive_command = 'true'",
        server.dir.display()
    ));

    let tiptoe = Tiptoe::new(scratch.path("repo"));
    let target = scratch.path("restored");
    tiptoe.backup(&server.dir).text();
    let copy = tiptoe.restore_and_judge(18, &target);
    assert_eq!(copy.sql("SHOW data_directory; SHOW archive_mode"), format!("{}\noff", target.display()));
}

#[test]
fn odd_names_links_modes_and_many_files() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("my data", (70 << 20) + 123);
    fs::create_dir_all(source.join("a/empty")).unwrap();
    for name in [&b"a.b"[..], b"a/\xff\xfe", b"new\nline", b"-rf", "é \"quoted\"".as_bytes()] {
        fs::write(source.join(OsStr::from_bytes(name)), name).unwrap();
    }
    // These are enough for an index of several segments.
    for number in 0..6000 {
        fs::write(source.join(format!("a/{number:0200}")), "").unwrap();
    }
    symlink("/nowhere", source.join("dangling")).unwrap();
    fs::set_permissions(source.join("a.b"), fs::Permissions::from_mode(0o404)).unwrap();
    hand_to_owner(&source.join("a"));

    let tiptoe = Tiptoe::new(scratch.path("repo"));
    tiptoe.backup(&source).arg("--part-size=5Mi").text();

    let target = scratch.path("volume");
    fs::create_dir_all(target.join("lost+found")).unwrap();
    tiptoe.restore(&target).text();
    fs::remove_dir(target.join("lost+found")).unwrap();
    assert_same_tree(&source, &target);
}

#[test]
fn a_file_that_changes_meanwhile_earns_a_warning() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 8 << 20);
    let tiptoe = Tiptoe::new(scratch.path("repo"));

    let mut backup = tiptoe.backup(&source).arg("--max-read-rate=8MiB").start();
    let file = fs::File::open(source.join("noise")).unwrap();
    wait::until("the backup to end", || {
        let is_touched = file.set_modified(SystemTime::now()).is_ok();
        is_touched && !backup.is_alive()
    });
    assert!(backup.finish().ok().stderr.contains("noise changed while it was being backed up"));
}

/// Bytes that compress well, and that still show when they are out of place.
fn slow_ramp(bytes: usize) -> Vec<u8> {
    (0..bytes).map(|offset| (offset / 1000) as u8).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_sizes_survive_any_settings(
        files in prop::collection::vec((prop::sample::select(vec![0, 8192, 128 << 10, 1 << 20, 32 << 20]), -1isize..=1, any::<bool>()), 1..6),
        read_size in prop::sample::select(vec!["8KiB", "136KiB", "1MiB", "3MiB"]),
        io_mode in prop::sample::select(vec!["direct", "buffered"]),
        compression in prop::sample::select(vec!["lz4", "none"]),
        readers in 1..6,
    ) {
        let scratch = Scratch::default();
        let source = scratch.dir_with_noise("source", 1);
        let tiptoe = Tiptoe::new(scratch.path("repo"));
        for (number, (boundary, off_by, is_random)) in files.into_iter().enumerate() {
            let bytes = usize::saturating_add_signed(boundary, off_by);
            let contents = if is_random { noise(number as u64, bytes) } else { slow_ramp(bytes) };
            fs::write(source.join(number.to_string()), contents).unwrap();
        }

        let settings = ["--read-size", read_size, "--io-mode", io_mode, "--compression", compression, "--part-size=5MiB"];
        tiptoe.backup(&source).args(settings).arg(format!("--readers={readers}")).text();
        tiptoe.restore(&scratch.path("target")).text();
        assert_same_tree(&source, &scratch.path("target"));
    }
}
