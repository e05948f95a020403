//! The command line: one module a command, and `report` for all that is printed.

mod backups;
pub mod options;
pub mod output;
mod retention;
mod setup;
mod wal;
mod walg;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser, Subcommand};
use tiptoe_api::failure::exit_code;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use self::backups::{backup, export, list, restore, show, verify};
use self::options::repository::RepositoryArgs;
use self::output::report::Report;
use self::retention::{pin, prune};
use self::setup::{check, key, plan};
use self::walg::{backup_list, delete_retain};
use crate::concurrency::runtime;
use crate::host::cpu::share::CpuShare;
use crate::host::machine;
use crate::reporting::error::{Failure, Reason};
use crate::repository::format::names::{BackupId, ClusterId};
use crate::walg::launch::{self, Refusal};

/// PostgreSQL backups that the database does not notice.
#[derive(Parser)]
#[command(name = "tiptoe", version, max_term_width = 110)]
#[command(after_help = "The database login comes from PGHOST, PGPORT, PGUSER, PGPASSWORD and the other usual PG* \
                        variables, and S3 credentials from the usual AWS_* ones.\n\n\
                        --env-file FILE reads more variables, such as a wal-g.env. wal-g's backup-push, \
                        backup-fetch, backup-list, wal-push, wal-fetch and delete retain work too.")]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print one JSON object a line; the last is the result
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,

    /// Also write a backup's or restore's result, or any error, to this file as JSON
    #[arg(long, global = true, value_name = "FILE", help_heading = "Output")]
    result_file: Option<PathBuf>,

    #[command(flatten)]
    repository: RepositoryArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Back up a running or stopped cluster, or a plain directory
    Backup(backup::Args),
    /// Restore a backup
    Restore(restore::Args),
    /// Write a backup to standard output as a tar
    Export(export::Args),
    /// List the backups, oldest first
    List(list::Args),
    /// Describe one backup
    Show(show::Args),
    /// Find out whether backups would restore
    Verify(verify::Args),
    /// Delete expired backups, and what dead runs left
    Prune(prune::Args),
    /// Delete one backup; all others still restore
    Delete(BackupNameArgs),
    /// Keep a backup from being pruned or deleted
    Pin(BackupNameArgs),
    /// Let a backup expire again
    Unpin(BackupNameArgs),
    /// Archive WAL, for recovery to any moment
    #[command(subcommand)]
    Wal(wal::Command),
    /// Manage the encryption key
    #[command(subcommand)]
    Key(key::Command),
    /// Try everything that a backup needs, and say what to fix
    Check(check::Args),
    /// Show the read size, readers and memory for this machine or an instance type
    Plan(plan::Args),
    /// Print a script that completes commands and options in a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    BackupList(backup_list::Args),
    #[command(hide = true)]
    DeleteRetain(delete_retain::Args),
}

#[derive(clap::Args)]
pub struct BackupNameArgs {
    id: BackupId,

    /// The system identifier, where several clusters have a backup of that ID
    #[arg(long, value_name = "ID")]
    cluster: Option<ClusterId>,
}

pub fn main() -> ExitCode {
    // Looked for by hand, since even a mistake on the command line must not pass for "absent".
    let words: Vec<_> = std::env::args_os().collect();
    let is_fetch = words.iter().skip_while(|word| *word != "wal").any(|word| word == "fetch")
        || words.iter().any(|word| word == "wal-fetch");
    let failing = move |code: u8| if is_fetch && code != 0 { exit_code::STOP_RECOVERY } else { code };
    let is_json = words.iter().any(|word| word == "--json");
    let parsed = launch::prepare(words).and_then(|words| Cli::try_parse_from(words).map_err(Refusal::Usage));
    let Cli { command, json, result_file, repository } = match parsed {
        Ok(cli) => cli,
        Err(Refusal::Usage(error)) => {
            error.print().ok();
            return failing(error.exit_code() as u8).into();
        }
        Err(Refusal::Settings(failure)) => return failing(Report::new(is_json, None).fail(&failure)).into(),
    };
    // Libraries stay silent whatever is asked for: their debug output holds requests and keys.
    let level = std::env::var("TIPTOE_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(tracing::Level::INFO);
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(format!("tiptoe={level}")))
        .with_writer(std::io::stderr)
        .init();
    machine::raise_open_file_limit();
    // Before any thread starts, since threads inherit their priority.
    let cpu_share = if let Command::Backup(args) = &command { Some(Arc::new(args.claim_cpu())) } else { None };

    let report = Report::new(json, result_file);
    exit_on_panic(report.clone(), failing(101));
    // A shipper has its own way to end. So have the other two: PostgreSQL expects them to die of its signal.
    if !matches!(command, Command::Wal(_)) {
        exit_on_signal(&report, &cpu_share);
    }
    let outcome = match command {
        Command::Backup(args) => backup::run(args, cpu_share.as_ref().expect("claimed above"), &repository, &report),
        Command::Restore(args) => restore::run(args, &repository, &report),
        Command::Export(args) => export::run(&args, &repository, &report),
        Command::BackupList(args) => backup_list::run(&args, &repository, &report),
        Command::DeleteRetain(args) => delete_retain::run(&args, &repository, &report),
        Command::List(args) => list::run(&args, &repository, &report),
        Command::Show(args) => show::run(&args, &repository, &report),
        Command::Verify(args) => verify::run(&args, &repository, &report),
        Command::Prune(args) => prune::run(&args, &repository, &report),
        Command::Delete(name) => prune::delete(&name, &repository, &report),
        Command::Pin(name) => pin::run(&name, true, &repository, &report),
        Command::Unpin(name) => pin::run(&name, false, &repository, &report),
        Command::Wal(command) => wal::run(command, repository, &report),
        Command::Key(command) => key::run(&command, &repository, &report),
        Command::Check(args) => check::run(&args, &repository, &report),
        Command::Plan(args) => plan::run(&args, &report),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tiptoe", &mut script);
            report.text(String::from_utf8_lossy(&script));
            Ok(0)
        }
    };
    cpu_share.inspect(|share| share.release());
    ExitCode::from(outcome.unwrap_or_else(|failure| failing(report.fail(&failure))))
}

/// There is nothing to unwind: the server ends the backup with its session, and unfinished work is
/// never listed or startable. A container's first process must still handle signals to get them.
fn exit_on_signal(report: &Report, cpu_share: &Option<Arc<CpuShare>>) {
    for (kind, name) in [(SignalKind::terminate(), "SIGTERM"), (SignalKind::interrupt(), "SIGINT")] {
        let (report, cpu_share) = (report.clone(), cpu_share.clone());
        let Ok(mut stream) = runtime::block_on(async { signal(kind) }) else { continue };
        runtime::spawn(async move {
            stream.recv().await;
            cpu_share.inspect(|share| share.release());
            let failure = Failure::new(Reason::Terminated, format!("stopped by {name}"), "run the command again");
            std::process::exit(report.fail(&failure).into());
        });
    }
}

/// The other threads could otherwise wait for ever on the one that died, holding the database's WAL.
fn exit_on_panic(report: Report, code: u8) {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        print(info);
        std::process::exit(report.fall_back_on_secured("it crashed").unwrap_or(code).into());
    }));
}
