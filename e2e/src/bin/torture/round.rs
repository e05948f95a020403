//! One round: a backup, a prune and a restore run beside the writer and the shippers, and one fault lands.

use std::fs;
use std::thread::sleep;

use rustix::process::Signal;
use tiptoe_e2e::cgroup::Cgroup;
use tiptoe_e2e::command::{Outcome, Run, Running};
use tiptoe_e2e::files::{Scratch, SmallVolume};
use tiptoe_e2e::{postgres, wait};

use crate::fault::{self, Fault, ReadErrors, Victim};
use crate::judge::Expected;
use crate::site::Site;
use crate::tally::Counts;

/// A command may fail or be killed. It may not crash, nor claim that something stored is wrong.
#[track_caller]
pub fn assert_orderly(outcome: &Outcome) {
    let alarms = ["RepositoryDamaged", "is damaged", "ObjectMissing", "WalConflict", "CorruptPages", "panicked"];
    let is_alarmed = alarms.iter().any(|word| outcome.stdout.contains(word) || outcome.stderr.contains(word));
    assert!(matches!(outcome.code, None | Some(0 | 1 | 75)) && !is_alarmed, "a command went wrong: {outcome:#?}");
}

fn kill(process: &mut Running) -> bool {
    let is_alive = process.is_alive();
    if is_alive {
        process.signal(Signal::KILL);
    }
    is_alive
}

fn finish(mut process: Running) -> bool {
    wait::until(&format!("{} to end", process.command), || !process.is_alive());
    let outcome = process.finish();
    assert_orderly(&outcome);
    outcome.code == Some(0)
}

pub fn run(site: &mut Site, fault: Fault) -> Counts {
    site.write();
    let (target, mut dice) = (Scratch::default(), site.dice.split());
    let (restored, earlier) = (target.path("disk/restored"), site.latest.clone());
    fs::create_dir(target.path("disk")).expect("room in scratch");
    postgres::hand_to_owner(&target.path("disk"));

    // These faults are there from the start.
    let disk = (fault == Fault::FullDisk).then(|| SmallVolume::mount(&target.path("disk"), dice.within(1..18)));
    let cgroup = (fault == Fault::TightMemory).then(|| Cgroup::new("memory"));
    cgroup.iter().for_each(|cgroup| cgroup.limit_memory(dice.within(24..160) << 20));
    let wrapper = cgroup.as_ref().map(Cgroup::wrapper).unwrap_or_default();
    let wrapper: Vec<_> = wrapper.iter().map(String::as_str).collect();
    let mut tiptoe = site.tiptoe.env("TIPTOE_S3_ATTEMPTS", dice.pick(&["1", "3", "8"]));
    if fault == Fault::SkewedClock {
        tiptoe = fault::with_skewed_clock(&tiptoe, &mut dice);
    }

    let node = usize::from(dice.one_in(4));
    let id = site.new_backup_id(node);
    let source = &site.nodes[node].server;
    let mut backup = tiptoe.login(source).under(&wrapper, &["backup", "--json", "--checkpoint=fast", "--id", &id]);
    backup.args(["--type", dice.pick(&["auto", "auto", "auto", "full"]), "--floor", dice.pick(&["100", "100", "50"])]);
    let mut backup = backup.args(["--max-read-rate", dice.pick(&["15MiB", "40MiB"])]).arg(&source.dir).start();
    sleep(dice.millis(0..600));
    let restore_arguments = ["restore", "--json", "--no-space-check", "--backup", &earlier];
    let mut restore = tiptoe.under(&wrapper, &restore_arguments).arg(&restored).start();
    let mut prune = tiptoe.under(&wrapper, &["prune", "--json", "--keep-last=2"]).start();

    let is_quick = matches!(fault, Fault::Kill(Victim::Prune) | Fault::Store(_));
    sleep(dice.millis(if is_quick { 0..120 } else { 0..400 }));
    let landed = match fault {
        Fault::Kill(Victim::Backup) => kill(&mut backup),
        Fault::Kill(Victim::Prune) => kill(&mut prune),
        Fault::Kill(Victim::Restore) => kill(&mut restore),
        Fault::KillShipper => {
            // Mostly both, since either would cover for the other.
            let dying = site.nodes.iter_mut().take(dice.pick(&[1, 2, 2]));
            let landed = dying.filter_map(|node| node.shipper.take()).all(|mut it| kill(&mut it.process));
            sleep(dice.millis(0..1500));
            landed
        }
        Fault::KillDatabase => {
            site.crash_and_restart();
            true
        }
        Fault::Promotion => {
            site.fail_over();
            true
        }
        Fault::Store(fault) => {
            site.hop.begin(fault, dice.split());
            sleep(dice.millis(500..2500));
            site.hop.end()
        }
        Fault::ReadError => {
            let shipper = &mut site.nodes[0].shipper.as_mut().expect("healed").process;
            let errors = [(&mut backup, "backup.log"), (shipper, "shipper.log")]
                .map(|(victim, log)| ReadErrors::begin(victim, target.path(log), &mut dice));
            sleep(dice.millis(1000..1500));
            errors.map(ReadErrors::end).contains(&true)
        }
        Fault::FullDisk | Fault::TightMemory | Fault::SkewedClock => true,
        Fault::KillOperator => unreachable!("that takes a cluster"),
    };

    let [is_backed_up, is_restored, is_pruned] = [backup, restore, prune].map(finish);
    let failed = [is_backed_up, is_restored, is_pruned].iter().filter(|it| !**it).count() as u64;
    let mut counts = Counts { rounds: 1, landed: landed.into(), failed, judged: 1, ..Counts::default() };
    site.heal();
    // A backup of a node that is then lost may end on the branch that was abandoned.
    if is_backed_up && fault != Fault::Promotion {
        site.latest = id;
    } else {
        site.back_up();
    }
    // PostgreSQL starts on whatever has `pg_control`, so that must be whole. Anything else is run again.
    if !is_restored && !restored.join("global/pg_control").exists() {
        disk.iter().for_each(SmallVolume::enlarge);
        site.judge.tiptoe.command(&restore_arguments).arg(&restored).text();
    }
    site.pass_judgement(Some(fault), &mut counts);
    site.judge.directory(&restored, &Expected::From(site.judge.floors[&earlier]));
    counts
}
