//! Random histories of files, backups and prunes, with a crash or a rival at any operation on the store.
//! Whatever happens, every backup that is listed restores byte for byte.

pub mod store;
pub mod world;
pub(crate) mod year;

use std::fs;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use self::store::Sudden;
use self::world::World;
use crate::backup::RequestedBackupType;
use crate::reporting::error::{Reason, Result};
use crate::repository::format::encoding::codec::Codec;
use crate::repository::format::manifest::{MAX_ENTRIES, Manifest};
use crate::repository::leases::claims::LeaseClaims;
use crate::verify::Verifier;

const NAMES: [&str; 5] = ["a", "b", "d/a", "d/e/a", "d.x"];

#[derive(Clone, Debug)]
enum Change {
    Write { offset: u64, len: usize },
    Resize(u64),
    Replace(usize),
    Delete,
}

#[derive(Clone, Copy, Debug)]
enum Operation {
    Backup(RequestedBackupType, Codec),
    Prune(u32),
    RestoreOldest,
}

#[derive(Clone, Copy, Debug)]
enum Mishap {
    Crash,
    Rival(Operation),
    /// The process stands still for longer than its lease, and a prune runs meanwhile.
    Stall,
}

#[derive(Clone, Debug)]
enum Step {
    /// The last is the seed of the bytes. There are few, so that old contents come back.
    Change(usize, Change, u64),
    Run(Operation, Option<(usize, Mishap)>),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    // Some files are larger than a restore's window.
    let offset =
        || prop_oneof![6 => 0..400_000u64, 3 => (0..50u64).prop_map(|page| page * 8192), 1 => 4_000_000..4_400_000u64];
    let change = prop_oneof![
        5 => (offset(), prop_oneof![1..20usize, 1..900_000usize]).prop_map(|(offset, len)| Change::Write { offset, len }),
        2 => offset().prop_map(Change::Resize),
        2 => (0..900_000usize).prop_map(Change::Replace),
        1 => Just(Change::Delete),
    ];
    let backup = || {
        let wanted = prop_oneof![4 => Just(RequestedBackupType::Auto), 1 => Just(RequestedBackupType::Full)];
        (wanted, prop::sample::select(&[Codec::Lz4, Codec::Zstd, Codec::None][..]))
            .prop_map(|(w, c)| Operation::Backup(w, c))
    };
    let writer = || prop_oneof![2 => backup(), 1 => (1..4u32).prop_map(Operation::Prune)];
    let mishap = prop_oneof![3 => Just(Mishap::Crash), 2 => writer().prop_map(Mishap::Rival), 1 => Just(Mishap::Stall)];
    let operation = prop_oneof![8 => writer(), 1 => Just(Operation::RestoreOldest)];
    let step = prop_oneof![
        (0..NAMES.len(), change, 0..3u64).prop_map(|(file, change, seed)| Step::Change(file, change, seed)),
        (operation, prop::option::weighted(0.6, (0..70usize, mishap))).prop_map(|(it, mishap)| Step::Run(it, mishap)),
    ];
    prop::collection::vec(step, 1..50)
}

fn change(world: &World, name: &str, change: &Change, seed: u64) -> std::io::Result<()> {
    let path = world.source().join(name);
    let bytes = |len: usize| -> Vec<u8> {
        (0..len as u64).map(|n| ((n / 2 + seed).pow(2).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u8).collect()
    };
    fs::create_dir_all(path.parent().unwrap())?;
    let file = fs::File::options().write(true).create(true).truncate(false).open(&path)?;
    match *change {
        Change::Write { offset, len } => file.write_all_at(&bytes(len), offset),
        Change::Resize(len) => file.set_len(len),
        Change::Replace(len) => fs::remove_file(&path).and_then(|()| fs::write(&path, bytes(len))),
        Change::Delete if name.contains('/') => fs::remove_dir_all(path.parent().unwrap()),
        Change::Delete => fs::remove_file(&path),
    }
}

fn listed(world: &World) -> Vec<Manifest> {
    let repository = world.open(None).unwrap();
    repository.all_manifests(&repository.find_backups(None, None).unwrap()).unwrap()
}

fn operate(world: &World, operation: Operation, sudden: Option<(usize, Sudden)>) -> Result<()> {
    let repository = world.open(sudden)?;
    match operation {
        Operation::Backup(wanted, codec) => world.back_up(&repository, wanted, codec).map(drop),
        Operation::Prune(last) => world.prune(&repository, last),
        Operation::RestoreOldest => listed(world).first().map_or(Ok(()), |oldest| {
            repository.lease_backup(oldest)?.release_after(world.assert_restores(&repository, oldest, false))
        }),
    }
}

fn run(world: &Arc<World>, operation: Operation, mishap: Option<(usize, Mishap)>) {
    // A prune and a restore notice a stall by this machine's clock, which cannot be moved here.
    let mishap = mishap.filter(|(_, it)| !matches!(it, Mishap::Stall) || matches!(operation, Operation::Backup(..)));
    let inner = world.clone();
    let happen = move |mishap| match mishap {
        Mishap::Crash => false,
        Mishap::Rival(rival) => operate(&inner, rival, None).map(|()| true).unwrap(),
        Mishap::Stall => {
            inner.let_leases_expire();
            operate(&inner, Operation::Prune(1), None).map(|()| true).unwrap()
        }
    };
    let sudden = mishap.map(|(step, mishap)| (step, Box::new(move || happen(mishap)) as Sudden));
    match (operate(world, operation, sudden), mishap.map(|(_, mishap)| mishap), operation) {
        (Ok(()), ..) | (Err(_), Some(Mishap::Crash | Mishap::Stall), _) => {}
        (Err(failure), Some(_), Operation::RestoreOldest) if failure.reason == Reason::BackupNotFound => {}
        (Err(failure), ..) => panic!("{operation:?} failed: {failure}"),
    }
    // Otherwise a restore would really wait for a dead prune's lease.
    if matches!((operation, mishap), (Operation::Prune(_), Some((_, Mishap::Crash)))) {
        world.let_leases_expire();
    }
}

#[test]
fn too_many_files_are_refused_before_anything_is_stored() {
    let world = World::new(false);
    (0..MAX_ENTRIES).for_each(|n| fs::write(world.source().join(n.to_string()), "").unwrap());
    let failure = operate(&world, Operation::Backup(RequestedBackupType::Auto, Codec::Lz4), None).unwrap_err();
    assert!(failure.message.contains("over 2000 files") && world.bucket.lock().unwrap().objects.is_empty());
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
    fn every_listed_backup_restores_byte_for_byte(steps in steps(), encrypted: bool) {
        let world = World::new(encrypted);
        for step in &steps {
            match step {
                Step::Change(file, how, seed) => change(&world, NAMES[*file], how, *seed).unwrap(),
                Step::Run(operation, mishap) => {
                    run(&world, *operation, *mishap);
                    let repository = world.open(None).unwrap();
                    let verifier = Verifier::new(&repository).unwrap();
                    for manifest in listed(&world) {
                        prop_assert_eq!(verifier.problems(&manifest).unwrap(), Vec::<String>::new());
                    }
                }
            }
        }
        let repository = world.open(None).unwrap();
        for (manifest, delta) in listed(&world).iter().zip([false, true, true].into_iter().cycle()) {
            world.assert_restores(&repository, manifest, delta).unwrap();
        }

        world.let_leases_expire();
        world.prune(&repository, 1).unwrap();
        let needed = LeaseClaims::for_backups(&listed(&world)).runs;
        prop_assert!(repository.inventory(None).unwrap().runs.keys().eq(&needed), "debris is left");
    }
}
