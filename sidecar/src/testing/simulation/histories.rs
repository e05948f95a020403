//! Random histories of files, backups and prunes, with a crash or a rival at any operation on the store.
//! Whatever happens, every backup that is listed restores byte for byte.

use std::fs;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::store::{Fate, Interruption};
use super::world::World;
use crate::backup::RequestedBackupType;
use crate::reporting::error::{Reason, Result};
use crate::repository::format::encoding::codec::Codec;
use crate::repository::format::manifest::{MAX_ENTRIES, Manifest};
use crate::repository::leases::claims::LeaseClaims;
use crate::restore::request::RestoreMode;
use crate::verify::Verifier;

const FILE_NAMES: [&str; 5] = ["a", "b", "d/a", "d/e/a", "d.x"];

#[derive(Clone, Debug)]
enum FileChange {
    Write { offset: u64, len: usize },
    Resize { len: u64 },
    Replace { len: usize },
    Delete,
}

#[derive(Clone, Copy, Debug)]
enum Operation {
    Backup(RequestedBackupType, Codec),
    Prune { keep_last: u32 },
    RestoreOldest,
}

#[derive(Clone, Copy, Debug)]
enum Mishap {
    Crash,
    /// Another process does a whole operation while this one stands still.
    Rival(Operation),
    /// The process stands still for longer than its lease, and a prune runs meanwhile.
    Stall,
}

#[derive(Clone, Copy, Debug)]
struct PlannedMishap {
    after_store_steps: usize,
    mishap: Mishap,
}

#[derive(Clone, Debug)]
enum HistoryStep {
    /// There are few seeds, so that old contents come back.
    ChangeFile {
        name: &'static str,
        change: FileChange,
        content_seed: u64,
    },
    Run {
        operation: Operation,
        planned: Option<PlannedMishap>,
    },
}

fn any_offset() -> impl Strategy<Value = u64> {
    let page_start = (0..50u64).prop_map(|page| page * 8192);
    // These make a file that a restore fetches in more than one request.
    let far = 4_000_000..4_400_000u64;
    prop_oneof![6 => 0..400_000u64, 3 => page_start, 1 => far]
}

fn any_file_change() -> impl Strategy<Value = FileChange> {
    let write_len = prop_oneof![1..20usize, 1..900_000usize];
    prop_oneof![
        5 => (any_offset(), write_len).prop_map(|(offset, len)| FileChange::Write { offset, len }),
        2 => any_offset().prop_map(|len| FileChange::Resize { len }),
        2 => (0..900_000usize).prop_map(|len| FileChange::Replace { len }),
        1 => Just(FileChange::Delete),
    ]
}

fn any_backup_or_prune() -> impl Strategy<Value = Operation> {
    let backup_type = prop_oneof![4 => Just(RequestedBackupType::Auto), 1 => Just(RequestedBackupType::Full)];
    let codec = prop::sample::select(&[Codec::Lz4, Codec::Zstd, Codec::None][..]);
    prop_oneof![
        2 => (backup_type, codec).prop_map(|(backup_type, codec)| Operation::Backup(backup_type, codec)),
        1 => (1..4u32).prop_map(|keep_last| Operation::Prune { keep_last }),
    ]
}

fn any_mishap() -> impl Strategy<Value = PlannedMishap> {
    let rival = any_backup_or_prune().prop_map(Mishap::Rival);
    let mishap = prop_oneof![3 => Just(Mishap::Crash), 2 => rival, 1 => Just(Mishap::Stall)];
    (0..70usize, mishap).prop_map(|(after_store_steps, mishap)| PlannedMishap { after_store_steps, mishap })
}

fn any_history() -> impl Strategy<Value = Vec<HistoryStep>> {
    let name = prop::sample::select(&FILE_NAMES[..]);
    let change_file = (name, any_file_change(), 0..3u64)
        .prop_map(|(name, change, content_seed)| HistoryStep::ChangeFile { name, change, content_seed });
    let operation = prop_oneof![8 => any_backup_or_prune(), 1 => Just(Operation::RestoreOldest)];
    let run = (operation, prop::option::weighted(0.6, any_mishap()))
        .prop_map(|(operation, planned)| HistoryStep::Run { operation, planned });
    prop::collection::vec(prop_oneof![change_file, run], 1..50)
}

/// Each byte comes twice, so that the contents compress a little.
fn contents(len: usize, seed: u64) -> Vec<u8> {
    const SCRAMBLER: u64 = 0x9E37_79B9_7F4A_7C15;
    let byte_at = |position: u64| {
        let scrambled = (position / 2 + seed).pow(2).wrapping_mul(SCRAMBLER);
        scrambled.to_be_bytes()[0]
    };
    (0..len as u64).map(byte_at).collect()
}

fn change_file(world: &World, name: &str, change: &FileChange, seed: u64) -> std::io::Result<()> {
    let path = world.source().join(name);
    let folder = path.parent().unwrap();
    fs::create_dir_all(folder)?;
    let file = fs::File::options().write(true).create(true).truncate(false).open(&path)?;
    match *change {
        FileChange::Write { offset, len } => file.write_all_at(&contents(len, seed), offset),
        FileChange::Resize { len } => file.set_len(len),
        FileChange::Replace { len } => {
            fs::remove_file(&path)?;
            fs::write(&path, contents(len, seed))
        }
        FileChange::Delete if name.contains('/') => fs::remove_dir_all(folder),
        FileChange::Delete => fs::remove_file(&path),
    }
}

fn listed_backups(world: &World) -> Vec<Manifest> {
    let repository = world.open(None).unwrap();
    let found = repository.find_backups(None, None).unwrap();
    repository.all_manifests(&found).unwrap()
}

/// Does `operation` as a new process.
fn operate(world: &World, operation: Operation, interruption: Option<Interruption>) -> Result<()> {
    let repository = world.open(interruption)?;
    match operation {
        Operation::Backup(backup_type, codec) => world.back_up(&repository, backup_type, codec).map(drop),
        Operation::Prune { keep_last } => world.prune(&repository, keep_last),
        Operation::RestoreOldest => {
            let Some(oldest) = listed_backups(world).into_iter().next() else {
                return Ok(());
            };
            let lease = repository.lease_backup(&oldest)?;
            let restored = world.assert_restores(&repository, &oldest, RestoreMode::Fresh);
            lease.release_after(restored)
        }
    }
}

fn interruption_by(planned: PlannedMishap, world: Arc<World>) -> Interruption {
    let happen = move || match planned.mishap {
        Mishap::Crash => Fate::Dies,
        Mishap::Rival(rival) => {
            operate(&world, rival, None).unwrap();
            Fate::LivesOn
        }
        Mishap::Stall => {
            world.let_leases_expire();
            operate(&world, Operation::Prune { keep_last: 1 }, None).unwrap();
            Fate::LivesOn
        }
    };
    Interruption { after_steps: planned.after_store_steps, happen: Box::new(happen) }
}

/// Does `operation` through its mishap, and panics if it fails in a way that the mishap does not explain.
fn run(world: &Arc<World>, operation: Operation, mut planned: Option<PlannedMishap>) {
    // A prune and a restore notice a stall by this machine's clock, which cannot be moved here.
    if !matches!(operation, Operation::Backup(..)) {
        planned.take_if(|planned| matches!(planned.mishap, Mishap::Stall));
    }
    let mishap = planned.map(|planned| planned.mishap);
    let interruption = planned.map(|planned| interruption_by(planned, world.clone()));
    if let Err(failure) = operate(world, operation, interruption) {
        let is_explained = match mishap {
            None => false,
            Some(Mishap::Crash | Mishap::Stall) => true,
            // The rival may have pruned the backup before the restore had leased it.
            Some(Mishap::Rival(_)) => {
                matches!(operation, Operation::RestoreOldest) && failure.reason == Reason::BackupNotFound
            }
        };
        assert!(is_explained, "{operation:?} failed: {failure}");
    }
    // Otherwise a restore would really wait for a dead prune's lease.
    if matches!(operation, Operation::Prune { .. }) && matches!(mishap, Some(Mishap::Crash)) {
        world.let_leases_expire();
    }
}

#[test]
fn too_many_files_are_refused_before_anything_is_stored() {
    let world = World::new(false);
    for number in 0..MAX_ENTRIES {
        fs::write(world.source().join(number.to_string()), "").unwrap();
    }
    let failure = operate(&world, Operation::Backup(RequestedBackupType::Auto, Codec::Lz4), None).unwrap_err();
    assert!(failure.message.contains("over 2000 files"), "{failure}");
    assert!(world.bucket.lock().unwrap().objects.is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(100, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_listed_backup_restores_byte_for_byte(history in any_history(), encrypted: bool) {
        let world = World::new(encrypted);
        for step in &history {
            match step {
                HistoryStep::ChangeFile { name, change, content_seed } => {
                    change_file(&world, name, change, *content_seed).unwrap();
                }
                HistoryStep::Run { operation, planned } => {
                    run(&world, *operation, *planned);
                    let repository = world.open(None).unwrap();
                    let verifier = Verifier::new(&repository).unwrap();
                    for manifest in listed_backups(&world) {
                        prop_assert_eq!(verifier.problems(&manifest).unwrap(), Vec::<String>::new());
                    }
                }
            }
        }
        let repository = world.open(None).unwrap();
        let modes = [RestoreMode::Fresh, RestoreMode::Delta, RestoreMode::Delta].into_iter().cycle();
        for (manifest, mode) in listed_backups(&world).iter().zip(modes) {
            world.assert_restores(&repository, manifest, mode).unwrap();
        }

        world.let_leases_expire();
        world.prune(&repository, 1).unwrap();
        let needed = LeaseClaims::for_backups(&listed_backups(&world)).runs;
        prop_assert!(repository.inventory(None).unwrap().runs.keys().eq(&needed), "debris is left");
    }
}
