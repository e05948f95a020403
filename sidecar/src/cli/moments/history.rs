//! `tiptoe history`: what was dropped, truncated, or deleted or updated in bulk, and how to undo the last of it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use tiptoe_api::event::Warning;

use super::options::{ProgramArgs, ScratchArgs};
use super::shell;
use crate::cli::options::repository::RepositoryArgs;
use crate::cli::options::target::parse_time;
use crate::cli::output::report::Report;
use crate::open::history::{ChangeKind, CommittedChange, HistoryRequest, list_changes};
use crate::open::moment::MomentRequest;
use crate::recovery::choice::ClusterBackups;
use crate::recovery::request::{RecoveryRequest, RecoveryTarget, RequestedTimeline};
use crate::reporting::error::{Reason, Result, invalid_settings};
use crate::repository::format::names::ClusterId;
use crate::restore::request::StartupMode;

const DEFAULT_PERIOD: SignedDuration = SignedDuration::from_hours(24);
/// The undoing command puts a table that still exists in this schema.
const RESCUE_SCHEMA: &str = "recovered";

#[derive(clap::Args)]
pub struct HistoryArgs {
    /// Such as '2 hours ago' [default: a day before the end]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,

    /// [default: the latest point that the repository holds]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,

    /// Only this database
    #[arg(long, value_name = "DB")]
    database: Option<String>,

    /// Leave out a transaction's deletes or updates of fewer rows of a table
    #[arg(long, value_name = "N", default_value_t = 100)]
    min_rows: u64,

    /// The system identifier, where the repository holds several clusters
    #[arg(long, value_name = "ID")]
    cluster: Option<ClusterId>,

    /// Its number, or its ID where two have the same [default: the highest]
    #[arg(long, value_name = "N")]
    timeline: Option<String>,

    #[command(flatten)]
    programs: ProgramArgs,

    #[command(flatten)]
    scratch: ScratchArgs,
}

pub fn run(args: &HistoryArgs, repository_args: &RepositoryArgs, report: &Report) -> Result<u8> {
    if args.since.zip(args.until).is_some_and(|(since, until)| since > until) {
        return Err(invalid_settings("--since is later than --until", "swap them"));
    }
    let context = args.scratch.context(repository_args, report)?;
    let to_latest = RecoveryRequest {
        cluster: args.cluster.clone(),
        timeline: args.timeline.clone().filter(|name| name != "latest").map(RequestedTimeline::Named),
        ..RecoveryRequest::default()
    };
    let to_until = RecoveryRequest { target: args.until.map(RecoveryTarget::Time), ..to_latest.clone() };
    let candidates = ClusterBackups::load(&to_until, context.repository, report)?;
    let last_written = candidates.listing.last_written();
    let end = [args.until, last_written].into_iter().flatten().min().unwrap_or_else(Timestamp::now);
    let since = args.since.unwrap_or(end - DEFAULT_PERIOD);
    let plan = |request| candidates.plan_replay_since(since, request, context.repository);
    let recovery = match plan(&to_until) {
        // A time that the archive has not reached yet asks for all that there is.
        Err(failure)
            if failure.reason == Reason::TargetUnreachable && args.until >= Some(candidates.latest().finished_at) =>
        {
            plan(&to_latest)?
        }
        planned => planned?,
    };

    let covered_from = since.max(recovery.manifest.finished_at);
    if args.since.is_some_and(|asked| asked < covered_from) {
        let message =
            format!("the history starts at {covered_from}, when backup {} had finished", recovery.manifest.id);
        context.observer.warn(Warning::new("HistoryStartsLater", message));
    }
    let moment = MomentRequest {
        recovery: &recovery,
        histories: &candidates.listing.histories,
        scratch_parent: &args.scratch.parent(),
        startup_mode: StartupMode::Bare,
    };
    let request = HistoryRequest {
        since,
        database: args.database.as_deref(),
        min_rows: args.min_rows,
        pg_bin: args.programs.pg_bin.as_deref(),
    };
    let mut last_changes = Vec::new();
    list_changes(&context, &moment, &request, |changes| {
        report.end_progress();
        if last_changes.is_empty() && !changes.is_empty() && !report.is_json() {
            report.text(row(["TIME", "XID", "KIND", "ROWS", "DATABASE", "TABLE"]));
        }
        for change in &changes {
            report.either(row_of(change), change);
        }
        if !changes.is_empty() {
            last_changes = changes;
        }
    })?;

    if report.is_json() {
        return Ok(0);
    }
    if last_changes.is_empty() {
        report.text(format_args!(
            "no drop, truncation, or change of {} rows or more since {covered_from:.0}",
            args.min_rows
        ));
    } else {
        report.text(format_args!(
            "\nto undo the last of these:\n  {}",
            undoing_command(&last_changes, args, repository_args)?
        ));
    }
    Ok(0)
}

fn row([time, xid, kind, rows, database, table]: [&str; 6]) -> String {
    format!("{time:<24}  {xid:>10}  {kind:<8}  {rows:>9}  {database:<12}  {table}")
}

fn row_of(change: &CommittedChange) -> String {
    let kind = format!("{:?}", change.kind).to_lowercase();
    let rows = change.rows.map_or("-".to_owned(), |rows| rows.to_string());
    let table = change.relation.as_deref().map_or("(the whole database)".to_owned(), shell::printable);
    row([
        &format!("{:.3}", change.time),
        &change.xid.to_string(),
        &kind,
        &rows,
        &shell::printable(&change.database),
        &table,
    ])
}

/// `changes` are those of one transaction. Dropped tables go back to their places, and any others beside the live ones.
fn undoing_command(
    changes: &[CommittedChange],
    args: &HistoryArgs,
    repository_args: &RepositoryArgs,
) -> Result<String> {
    let CommittedChange { xid, database, relation, lsn, createdb_options, .. } = &changes[0];
    let mut words = Vec::new();
    if relation.is_none() {
        words.push("createdb --template template0".to_owned());
        words.extend(createdb_options.iter().map(|option| shell::quote(option)));
        words.push(format!("-- {} &&", shell::quote(database)));
    }
    words.push("tiptoe extract".to_owned());
    words.extend(repository_args.arguments_beyond_environment()?.iter().map(|word| shell::quote(word)));
    let pg_bin_of_environment = std::env::var_os("TIPTOE_PG_BIN").map(PathBuf::from);
    let pg_bin = args.programs.pg_bin.as_ref().filter(|_| args.programs.pg_bin != pg_bin_of_environment);
    words.extend(pg_bin.map(|dir| shell::option("pg-bin", &dir.to_string_lossy())));
    words.extend(args.cluster.as_ref().map(|cluster| format!("--cluster {cluster}")));
    words.extend(args.timeline.as_ref().map(|timeline| shell::option("timeline", timeline)));
    words.push(if relation.is_some() { format!("--target-xid {xid}") } else { format!("--target-lsn {lsn}") });
    words.push("--exclusive".to_owned());
    words.push(shell::option("database", database));

    let tables: BTreeSet<&String> = changes.iter().filter_map(|change| change.relation.as_ref()).collect();
    words.extend(tables.iter().map(|table| shell::option("table", table)));
    let is_plain = database.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    let value =
        if is_plain { database.clone() } else { format!("'{}'", database.replace('\\', r"\\").replace('\'', r"\'")) };
    words.push(shell::option("into", &format!("dbname={value}")));
    let is_dropped = |table: &&String| {
        changes.iter().any(|change| change.relation.as_ref() == Some(table) && change.kind == ChangeKind::Drop)
    };
    if !tables.iter().all(is_dropped) {
        words.push(shell::option("as-schema", RESCUE_SCHEMA));
    }
    Ok(words.join(" "))
}
