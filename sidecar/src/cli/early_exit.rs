//! Ends the process at once on a signal or a panic, with a result that scripts and the operator can read.
//!
//! There is nothing to unwind: the server ends a backup with its session, and unfinished work is never listed or
//! startable. What must not stay behind, such as a mount, is in the list of `open::teardown`.

use std::sync::{Arc, Mutex};

use procfs::process::Process;
use tokio::signal::unix::{SignalKind, signal};

use super::output::report::Report;
use crate::concurrency::runtime;
use crate::host::cpu::share::CpuShare;
use crate::open::teardown;
use crate::reporting::error::{Failure, Reason};

/// What a signal means at this stage of the command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SignalMeaning {
    /// The command is cut short, which is a failure.
    Interrupted,
    /// The command serves until it is stopped, so this is its usual end.
    Finished,
    /// A terminal sends Ctrl-C to the user's own command too, and `psql` takes it to cancel a query. Other signals
    /// interrupt.
    InterruptIsForCommand,
}

static SIGNAL_MEANING: Mutex<SignalMeaning> = Mutex::new(SignalMeaning::Interrupted);

pub fn set_signal_meaning(meaning: SignalMeaning) {
    *SIGNAL_MEANING.lock().expect("no panic holds this lock") = meaning;
}

/// A container's first process gets only the signals that it handles.
pub fn on_signal(report: &Report, cpu_share: &Arc<CpuShare>) {
    let mut kinds = vec![(SignalKind::terminate(), "SIGTERM"), (SignalKind::interrupt(), "SIGINT")];
    if !is_under_nohup() {
        kinds.push((SignalKind::hangup(), "SIGHUP"));
    }
    for (kind, name) in kinds {
        let Ok(mut signals) = runtime::block_on(async { signal(kind) }) else { continue };
        let report = report.clone();
        let cpu_share = cpu_share.clone();
        runtime::spawn(async move {
            let meaning = loop {
                signals.recv().await;
                let meaning = *SIGNAL_MEANING.lock().expect("no panic holds this lock");
                if meaning != SignalMeaning::InterruptIsForCommand || kind != SignalKind::interrupt() {
                    break meaning;
                }
            };
            // Tearing down may need the store, which the runtime's own threads must stay free to serve.
            std::thread::spawn(move || exit_on_signal(name, meaning, &report, &cpu_share));
        });
    }
}

fn exit_on_signal(name: &str, meaning: SignalMeaning, report: &Report, cpu_share: &CpuShare) {
    teardown::undo_all();
    cpu_share.release();
    if meaning == SignalMeaning::Finished {
        std::process::exit(0);
    }
    let failure = Failure::new(Reason::Terminated, format!("stopped by {name}"), "run the command again");
    std::process::exit(report.fail(&failure).into());
}

/// Whether this process was started with SIGHUP ignored, which a handler would undo. If that is unknown, it may be.
fn is_under_nohup() -> bool {
    let ignored_signals = Process::myself().and_then(|process| process.status()).map(|status| status.sigign);
    ignored_signals.map_or(true, |mask| mask & (1 << (libc::SIGHUP - 1)) != 0)
}

/// The other threads could otherwise wait for ever on the one that died, holding the database's WAL.
pub fn on_panic(report: Report, exit_code: u8) {
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        let exit_code = report.print_fallback("it crashed").unwrap_or(exit_code);
        std::process::exit(exit_code.into());
    }));
}
