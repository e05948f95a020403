//! The fault campaign. `docs/reliability.md` describes it, and `e2e/torture` runs it.

mod dice;
mod fault;
mod hop;
mod judge;
mod operator;
mod planted;
mod round;
mod site;
mod tally;
mod writer;

use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use tiptoe_e2e::minio::{ACCESS_KEY, Minio, SECRET_KEY};
use tiptoe_e2e::other_stores::OtherStore;

use self::fault::Fault;
use self::site::{Site, Store};
use self::tally::{Counts, Tally};

const ROUNDS_PER_SITE: u64 = 9;

/// Lands faults on backups, shipping, prunes and restores, and has PostgreSQL judge all that is then listed.
#[derive(Parser)]
#[command(name = "e2e/torture")]
struct Args {
    #[arg(value_enum, default_value = "minio")]
    place: Place,

    #[arg(long, default_value_t = 16)]
    rounds: u64,

    /// Each site lasts 8 rounds, and the next takes the next seed
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// Sites at once
    #[arg(long, default_value_t = 2)]
    jobs: usize,

    /// Only this fault, such as kill-database
    #[arg(long, value_parser = parse_fault)]
    fault: Option<Fault>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Place {
    Minio,
    Seaweedfs,
    Garage,
    /// A cluster, in which the operator is killed
    Operator,
    /// No rounds: damage that the judge must find
    Planted,
}

fn parse_fault(name: &str) -> Result<Fault, String> {
    let names = || format!("choose from {}", Fault::ON_A_HOST.map(Fault::name).join(", "));
    Fault::ON_A_HOST.into_iter().find(|fault| fault.name() == name).ok_or_else(names)
}

/// The harness and the judge say what is wrong by panicking.
fn caught<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|panic| match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => panic.downcast_ref::<&str>().copied().unwrap_or_default().to_owned(),
    })
}

/// Returns whether the promise held.
fn record(tally: &Mutex<Tally>, seed: u64, number: u64, fault: Fault, round: impl FnOnce() -> Counts) -> bool {
    let (started, outcome) = (Instant::now(), caught(round));
    let verdict = if outcome.is_ok() { "held" } else { "BROKEN" };
    println!("seed {seed}, round {number}: {}: {verdict} ({:.0?})", fault.name(), started.elapsed());
    let counts = outcome.unwrap_or(Counts { rounds: 1, broken: 1, ..Counts::default() });
    tally.lock().expect("no panic holds this lock").add(fault, counts);
    counts.broken == 0
}

fn on_a_host(args: &Args, store: Store, tally: &Mutex<Tally>) {
    let sites = Mutex::new((0..args.rounds).step_by(ROUNDS_PER_SITE as usize).zip(args.seed..));
    let next = || sites.lock().expect("no panic holds this lock").next();
    let work = || {
        while let Some((done, seed)) = next() {
            let mut site = Site::new(store, seed);
            // Two sites in a row see every fault, in an order of their own.
            let mut faults = Vec::from(Fault::ON_A_HOST);
            let mut order = dice::Dice::new(seed.div_ceil(2)).split();
            faults.sort_by_cached_key(|_| order.within(0..u64::MAX));
            let faults = faults.into_iter().skip(((seed + 1) % 2 * ROUNDS_PER_SITE) as usize);
            for (number, fault) in (1..=ROUNDS_PER_SITE.min(args.rounds - done)).zip(faults) {
                let fault = args.fault.unwrap_or(fault);
                if !record(tally, seed, number, fault, || round::run(&mut site, fault)) {
                    break;
                }
            }
            let entries = site.judge.ledger.entries();
            println!("seed {seed}: PostgreSQL {}, {} commits, {} DDL", site.judge.major, entries.commits, entries.ddl);
        }
    };
    thread::scope(|scope| (0..args.jobs).for_each(|_| _ = scope.spawn(work)));
}

fn main() -> ExitCode {
    let (args, tally) = (Args::parse(), Mutex::<Tally>::default());
    let on_other = |store: OtherStore| on_a_host(&args, Store { port: store.port, keys: store.keys }, &tally);
    match args.place {
        Place::Minio => {
            let minio = Minio::start(None);
            on_a_host(&args, Store { port: minio.port, keys: [ACCESS_KEY, SECRET_KEY] }, &tally);
        }
        Place::Seaweedfs => on_other(OtherStore::seaweedfs()),
        Place::Garage => on_other(OtherStore::garage()),
        Place::Operator => {
            let mut cluster = operator::Cluster::new(args.seed);
            _ = (1..=args.rounds).all(|n| record(&tally, args.seed, n, Fault::KillOperator, || cluster.round(n)));
        }
        Place::Planted => {
            planted::run(args.seed);
            return ExitCode::SUCCESS;
        }
    }
    let tally = tally.into_inner().expect("no panic holds this lock");
    println!("\n{tally}");
    if tally.is_sound() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
