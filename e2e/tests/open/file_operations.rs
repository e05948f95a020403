//! Random reads, writes, truncations, renames and removals give the same results through the mount as in a real
//! directory, and what was synced is still there after the mount's process is killed.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rustix::fs::OFlags;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, beneath, noise, overwrite};
use tiptoe_e2e::hop::Hop;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::mount::Mounted;
use tiptoe_e2e::tiptoe::Tiptoe;

const BACKED_UP: [&str; 4] = ["a", "b", "d/a", "d/b"];
const NAMES: [&str; 7] = ["a", "b", "c", "d/a", "d/b", "e/a", "e/b"];
const FILE_BYTES: u64 = 2_500_000;
const PAGE_BYTES: u64 = 8192;

#[derive(Clone, Debug)]
enum Operation {
    Read {
        name: &'static str,
        offset: u64,
        bytes: u64,
    },
    Write {
        name: &'static str,
        offset: u64,
        bytes: u64,
    },
    Truncate {
        name: &'static str,
        bytes: u64,
    },
    Rename {
        from: &'static str,
        to: &'static str,
    },
    Remove {
        name: &'static str,
    },
    /// The file is opened, removed, and then read through the handle.
    ReadRemoved {
        name: &'static str,
        offset: u64,
    },
    /// With `--fill`, everything is synced, and the process is killed and started again.
    Crash,
}

fn operations() -> impl Strategy<Value = Vec<Operation>> {
    let name = || select(&NAMES[..]);
    let amount = |limit: u64| prop_oneof![0..limit, (0..limit / PAGE_BYTES).prop_map(|pages| pages * PAGE_BYTES)];
    let place = || (name(), amount(FILE_BYTES + 100_000), amount(70_000));
    let operation = prop_oneof![
        8 => place().prop_map(|(name, offset, bytes)| Operation::Read { name, offset, bytes }),
        10 => place().prop_map(|(name, offset, bytes)| Operation::Write { name, offset, bytes }),
        4 => (name(), amount(FILE_BYTES + 100_000)).prop_map(|(name, bytes)| Operation::Truncate { name, bytes }),
        1 => (name(), name()).prop_map(|(from, to)| Operation::Rename { from, to }),
        1 => select(&[("d", "e"), ("e", "d")][..]).prop_map(|(from, to)| Operation::Rename { from, to }),
        1 => name().prop_map(|name| Operation::Remove { name }),
        1 => (name(), amount(FILE_BYTES)).prop_map(|(name, offset)| Operation::ReadRemoved { name, offset }),
        1 => Just(Operation::Crash),
    ];
    prop::collection::vec(operation, 1..40)
}

fn read_at(mut file: File, offset: u64, bytes: u64) -> io::Result<Vec<u8>> {
    // The kernel forgets what it has cached, so that the mount itself must answer.
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
    let mut contents = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(bytes).read_to_end(&mut contents)?;
    Ok(contents)
}

/// Returns what was read, or how the operation failed.
fn apply(dir: &Path, operation: &Operation) -> Result<Vec<u8>, ErrorKind> {
    let for_writing = |name| File::options().write(true).create(true).truncate(false).open(dir.join(name));
    let run = || {
        match *operation {
            Operation::Read { name, offset, bytes } => return read_at(File::open(dir.join(name))?, offset, bytes),
            Operation::ReadRemoved { name, offset } => {
                let file = File::open(dir.join(name))?;
                fs::remove_file(dir.join(name))?;
                return read_at(file, offset, 20_000);
            }
            Operation::Write { name, offset, bytes } => {
                for_writing(name)?.write_all_at(&noise(offset, bytes as usize), offset)?
            }
            Operation::Truncate { name, bytes } => for_writing(name)?.set_len(bytes)?,
            Operation::Rename { from, to } => fs::rename(dir.join(from), dir.join(to))?,
            Operation::Remove { name } => fs::remove_file(dir.join(name))?,
            Operation::Crash => beneath(dir).iter().try_for_each(|file| File::open(file)?.sync_all())?,
        }
        Ok(Vec::new())
    };
    run().map_err(|error| error.kind())
}

/// Backs up four files, as a full backup and an incremental of scattered pages.
fn back_up_chain(tiptoe: &Tiptoe, scratch: &Scratch) -> PathBuf {
    let source = scratch.path("source");
    fs::create_dir_all(source.join("d")).unwrap();
    for (seed, name) in (1..).zip(BACKED_UP) {
        fs::write(source.join(name), noise(seed, FILE_BYTES as usize)).unwrap();
    }
    tiptoe.back_up(&source, &[]);
    for offset in (0..FILE_BYTES).step_by(90_000) {
        overwrite(&source.join("a"), offset, b"changed");
    }
    tiptoe.back_up(&source, &[]);
    source
}

fn compare_with_real_directory(tiptoe: &Tiptoe, source: &Path, is_filling: bool, cases: u32) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 50,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&operations(), |operations| {
        let scratch = Scratch::default();
        let [real, mount_point, kept] = ["real", "mounted", "kept"].map(|name| scratch.path(name));
        Command::new("cp").arg("-a").args([source, &real]).text();
        let mount = || Mounted::start(tiptoe, &mount_point, &kept, if is_filling { &["--fill"] } else { &[] });
        let mut mounted = mount();
        for operation in &operations {
            prop_assert!(apply(&real, operation) == apply(&mount_point, operation), "{operation:?}");
            if is_filling && matches!(operation, Operation::Crash) {
                mounted.kill();
                mounted = mount();
            }
        }
        let differences =
            |dir: &Path| Command::new("diff").args(["-rq", "-x", "tiptoe.mount"]).args([&real, dir]).outcome().stdout;
        prop_assert_eq!(differences(&mount_point), "");
        if is_filling {
            mounted.daemon.wait_for("filled");
            prop_assert_eq!(differences(&kept), "");
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn with_pages_fetched_only_on_demand() {
    let scratch = Scratch::default();
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    compare_with_real_directory(&tiptoe, &back_up_chain(&tiptoe, &scratch), false, 40);
}

#[test]
fn while_a_slow_fill_runs_underneath() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let hop = Hop::to(minio.port);
    let tiptoe = Tiptoe::on_s3(&hop.url, "backups");
    let source = back_up_chain(&tiptoe, &scratch);
    hop.delay_packs(Duration::from_millis(150));
    compare_with_real_directory(&tiptoe, &source, true, 16);
}

#[test]
fn opening_syncing_overwriting_and_removing_fetch_nothing() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let hop = Hop::to(minio.port);
    let tiptoe = Tiptoe::on_s3(&hop.url, "backups");
    back_up_chain(&tiptoe, &scratch);
    let dir = scratch.path("mounted");
    let _mounted = Mounted::start(&tiptoe, &dir, &scratch.path("work"), &[]);
    hop.take_traffic();

    let file = File::options().write(true).custom_flags(OFlags::DSYNC.bits() as i32).open(dir.join("a")).unwrap();
    file.write_all_at(&[1; 2 * PAGE_BYTES as usize], 5 * PAGE_BYTES).unwrap();
    file.set_len(100 * PAGE_BYTES).unwrap();
    file.sync_all().unwrap();
    fs::remove_file(dir.join("b")).unwrap();
    assert_eq!(hop.take_traffic().downloaded_bytes, 0);

    file.write_all_at(b"part of a page", 9 * PAGE_BYTES).unwrap();
    assert_ne!(hop.take_traffic().downloaded_bytes, 0);
}
