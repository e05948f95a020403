//! Ends the process at once on a signal or a panic, with a result that scripts and the operator can read.
//!
//! There is nothing to unwind: the server ends a backup with its session, and unfinished work is never listed or
//! startable.

use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};

use super::output::report::Report;
use crate::concurrency::runtime;
use crate::host::cpu::share::CpuShare;
use crate::reporting::error::{Failure, Reason};

/// A container's first process gets only the signals that it handles.
pub fn on_signal(report: &Report, cpu_share: &Arc<CpuShare>) {
    for (kind, name) in [(SignalKind::terminate(), "SIGTERM"), (SignalKind::interrupt(), "SIGINT")] {
        let Ok(mut signals) = runtime::block_on(async { signal(kind) }) else { continue };
        let report = report.clone();
        let cpu_share = cpu_share.clone();
        runtime::spawn(async move {
            signals.recv().await;
            cpu_share.release();
            let failure = Failure::new(Reason::Terminated, format!("stopped by {name}"), "run the command again");
            std::process::exit(report.fail(&failure).into());
        });
    }
}

/// The other threads could otherwise wait for ever on the one that died, holding the database's WAL.
pub fn on_panic(report: Report, exit_code: u8) {
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        let exit_code = report.fall_back_on_secured("it crashed").unwrap_or(exit_code);
        std::process::exit(exit_code.into());
    }));
}
