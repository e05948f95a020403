//! `tiptoe wal`: the commands that put WAL into the archive, and take it out again.

mod fetch;
pub mod metrics;
mod push;
pub mod ship;

use super::options::repository::RepositoryArgs;
use super::output::report::Report;
use crate::reporting::error::Result;

#[derive(clap::Subcommand)]
pub enum WalCommand {
    /// Store a running server's WAL within seconds, until stopped
    Ship(ship::ShipArgs),

    /// For archive_command = 'tiptoe wal push %p'
    Push(push::WalPushArgs),

    /// For restore_command = 'tiptoe wal fetch %f %p'; exits with 1 if absent, and above 125 on any error
    Fetch(fetch::WalFetchArgs),
}

/// Runs the command, and returns its exit code.
pub fn run(command: WalCommand, repository: RepositoryArgs, report: &Report) -> Result<u8> {
    match command {
        WalCommand::Ship(args) => ship::run(args, repository, report),
        WalCommand::Push(args) => push::run(&args, &repository, report),
        WalCommand::Fetch(args) => fetch::run(&args, &repository, report),
    }
}
