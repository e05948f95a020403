//! Runs one command, and measures the wall time and the CPU time that it takes.

use std::process::Command;
use std::time::Instant;

use serde_json::Value;
use tiptoe_e2e::command::{Outcome, Run};
use tiptoe_e2e::postgres::Server;

use super::MB;
use super::processes::{process_cpu_time, server_cpu_seconds};

/// What a successful command took, and what it printed.
pub struct Cost {
    pub wall_seconds: f64,
    /// This includes the database server's time, since the server does pg_basebackup's work. MinIO's is left out.
    pub cpu_seconds: f64,
    /// This is the time of the command alone.
    pub own_cpu_seconds: f64,
    pub outcome: Outcome,
}

/// Runs `command`, and asserts that it succeeds.
///
/// The command's CPU time is taken as that of all our children that end meanwhile, so no other may be waited for.
pub fn measure_cost(server: &Server, command: &mut Command) -> Cost {
    // Asking about the server runs `pgrep`, so that happens outside the span in which our children's time counts.
    let server_seconds_before = server_cpu_seconds(server);
    let children_seconds_before = process_cpu_time("self").reaped_children_seconds;
    let started = Instant::now();

    let outcome = command.outcome().ok();

    let wall_seconds = started.elapsed().as_secs_f64();
    let own_cpu_seconds = process_cpu_time("self").reaped_children_seconds - children_seconds_before;
    let cpu_seconds = own_cpu_seconds + server_cpu_seconds(server) - server_seconds_before;
    Cost { wall_seconds, cpu_seconds, own_cpu_seconds, outcome }
}

impl Cost {
    /// Returns a number from tiptoe's JSON result, by a JSON pointer such as `/readBytes`.
    pub fn reported(&self, pointer: &str) -> f64 {
        self.outcome.last_json().pointer(pointer).and_then(Value::as_f64).expect(pointer)
    }

    /// Returns what a backup by tiptoe has stored, leaving out its WAL.
    pub fn stored_mb(&self) -> f64 {
        (self.reported("/storedBytes") - self.reported("/walStoredBytes")) / MB
    }
}
