//! `tiptoe restore`

use std::path::{Path, PathBuf};

use serde_json::json;
use tiptoe_api::event::{Event, RestoreSummary, Warning};
use tiptoe_api::plan::Settings;
use tiptoe_api::size;

use crate::cli::options::repository::RepositoryArgs;
use crate::cli::options::target::TargetArgs;
use crate::cli::options::tuning::make_plan;
use crate::cli::output::report::Report;
use crate::host::machine;
use crate::postgres::on_disk::recovery_settings::ArchiveMode;
use crate::recovery::choice::Holdings;
use crate::reporting::error::{Failure, Result, invalid_settings, unreadable};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::leases::reading::with_lease;
use crate::restore::destination::tablespaces::Mapping;
use crate::store::Location;
use crate::walg::coexistence::Neighbour;
use crate::{backup, restore};

#[derive(clap::Args)]
pub struct Args {
    /// Missing, empty, or left by a restore that did not finish; with --delta, an earlier copy
    target_dir: PathBuf,

    /// Put a tablespace elsewhere; OLD is its location or OID
    #[arg(long, value_name = "OLD=NEW")]
    tablespace: Vec<Mapping>,

    /// Put every other tablespace in a directory under DIR, named by its OID
    #[arg(long, value_name = "DIR")]
    tablespaces_under: Option<PathBuf>,

    /// Link to the tablespaces' original locations, where the server will have their volumes mounted
    #[arg(long)]
    keep_tablespace_links: bool,

    /// For an init container: do nothing if the target holds data, or if the repository holds no backup yet
    #[arg(long, conflicts_with = "delta")]
    if_empty: bool,

    /// With --if-empty: fail if the repository holds no backup, so that a mistyped address never gives an empty database
    #[arg(long, requires = "if_empty")]
    require_backup: bool,

    /// Have PostgreSQL fetch the archived WAL as it recovers, for a volume that cannot hold it all; the server then
    /// needs this program, the key file and the store's credentials
    #[arg(long, conflicts_with_all = ["standby", "bare"])]
    fetch_wal: bool,

    /// Whether the copy may archive WAL [default: keep for a standby, else off]
    #[arg(long, value_enum, value_name = "MODE", conflicts_with = "bare")]
    archive_mode: Option<ArchiveMode>,

    /// Keep the pages that the target already holds, and delete what the backup lacks
    #[arg(long)]
    delta: bool,

    /// Say what would be fetched, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// For file systems that compress, and so hold more than their free space
    #[arg(long)]
    no_space_check: bool,

    /// Parallel downloads [default: the CPUs, held to 10..128]
    #[arg(long, env = "TIPTOE_DOWNLOADS", value_name = "N")]
    downloads: Option<u32>,

    /// Make it a standby, which goes on replaying instead of being promoted
    #[arg(long, conflicts_with = "target")]
    standby: bool,

    /// For that standby, such as 'host=db-0 user=replicator passfile=/etc/pgpass'
    #[arg(long, value_name = "CONNINFO", requires = "standby")]
    primary_conninfo: Option<String>,

    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    if args.primary_conninfo.as_ref().is_some_and(|it| {
        it.replace(char::is_whitespace, "").contains("password=")
            || it.contains("://") && it.split_once('@').is_some_and(|(login, _)| login.matches(':').count() > 1)
    }) {
        return Err(invalid_settings(
            "--primary-conninfo holds a password, which others could read",
            "name a passfile in it instead",
        ));
    }
    let skip = |reason: &str, text: String| {
        report.either(text, &json!({"event": "skipped", "reason": reason}));
        Ok(0)
    };
    // Before the store is asked, so that an outage there never keeps a sound database from starting.
    if args.if_empty && restore::holds_data(&args.target_dir)? {
        return skip("NotEmpty", format!("{} holds data, so nothing was restored", args.target_dir.display()));
    }
    let plan = make_plan(&machine::detect(), &Settings { downloads: args.downloads, ..Settings::default() })?;
    let fetch_command = args.fetch_wal.then(|| fetch_command(repository)).transpose()?;
    let (precious, repository) = (repository.key_files(), repository.open()?);
    let neighbour = Neighbour::open(&repository, args.target.cluster.as_ref())?;
    let may_find_nothing = args.if_empty && !args.require_backup && args.target.is_default();
    if may_find_nothing && neighbour.is_empty() && is_day_one(&repository, &args.target_dir)? {
        report.warn(no_backup_warning(&repository)?);
        return skip("NoBackup", format!("{} holds no backup yet, so nothing was restored", repository.location()));
    }
    let default_archive_mode = if args.standby { ArchiveMode::Keep } else { ArchiveMode::Off };
    let request = restore::Request {
        target: args.target_dir,
        tablespaces: args.tablespace,
        tablespaces_under: args.tablespaces_under,
        keep_tablespace_links: args.keep_tablespace_links,
        downloads: plan.downloads,
        delta: args.delta,
        precious,
        dry_run: args.dry_run,
        check_space: !args.no_space_check,
        standby: args.standby,
        primary_conninfo: args.primary_conninfo,
        bare: args.target.bare,
        archive_mode: args.archive_mode.unwrap_or(default_archive_mode),
        fetch_command,
    };
    let mut major_version = None;
    let own = || {
        restore_own(&repository, &args.target, &request, report).map(|(summary, major)| {
            major_version = major;
            summary
        })
    };
    let summary = neighbour.restore(&args.target, &request, report, own)?;
    let (id, target) = (&summary.id, request.target.display());
    let (fetched, written) = (size::format(summary.fetched_bytes), size::format(summary.written_bytes));
    let mut text = match summary.dry_run {
        true => format!("restoring backup {id} into {target} would fetch {fetched} and write {written}"),
        false => format!(
            "restored backup {id} into {target}: fetched {fetched}, wrote {written} in {} files, {:.1} s",
            summary.files, summary.seconds,
        ),
    };
    if let Some((lsn, timeline)) = summary.recovers_to.as_ref().zip(summary.timeline) {
        text += &format!("\nrecovery ends with the record at {lsn} on timeline {timeline}");
    }
    if let Some(major) = major_version.filter(|_| !summary.dry_run && !request.bare) {
        text += &format!("\nstart PostgreSQL {major} on it with pg_ctl start");
        if request.fetch_command.is_some() {
            text += ", with the store's credentials in its environment";
        }
    }
    report.result(&Event::Restore(summary), &text);
    Ok(0)
}

fn fetch_command(repository: &RepositoryArgs) -> Result<Vec<String>> {
    let program = std::env::current_exe().map_err(|error| unreadable("/proc/self/exe".as_ref(), error))?;
    let words = [program.to_string_lossy().into_owned(), "wal".into(), "fetch".into()];
    Ok(words.into_iter().chain(repository.to_arguments()?).collect())
}

fn no_backup_warning(repository: &Repository) -> Result<Warning> {
    let finding = match repository.exists()? {
        true => "tiptoe has written there before, but it holds no backup",
        false => "nothing has ever been written there, so check the address",
    };
    let message = format!(
        "NO BACKUP WAS FOUND at {}, and the database will start EMPTY: {finding}. Once there is a first backup, pass \
         --require-backup to make this an error",
        repository.location()
    );
    Ok(Warning::new("NoBackup", message))
}

/// Also returns PostgreSQL's major version.
fn restore_own(
    repository: &Repository,
    target: &TargetArgs,
    request: &restore::Request,
    report: &Report,
) -> Result<(RestoreSummary, Option<u32>)> {
    let holdings = Holdings::look(target, repository, report)?;
    let recovery = holdings.choose(target, repository, report)?;
    let manifest = recovery.manifest;
    if request.standby && manifest.online().is_none() {
        let message = format!("backup {} is not of a running server", manifest.id);
        return Err(invalid_settings(message, "seed a standby from one that is"));
    }
    let still_true = manifest.warnings().into_iter().filter(|warning| warning.reason == "ConfigurationOutside");
    still_true.chain(backup::corruption_warning(&manifest.corruption)).for_each(|warning| report.warn(warning));

    let restore = || restore::restore(repository, &recovery, &holdings.listing.histories, request, report);
    let note_damage = |failure: &Failure| {
        if failure.reason.is_damage() && failure.message.contains("data/") {
            repository.set_damaged(manifest, true).ok();
        }
    };
    let summary = match request.dry_run {
        true => restore(),
        false => with_lease(repository.lease_backup(manifest), report, || restore().inspect_err(note_damage)),
    };
    Ok((summary?, manifest.postgres.as_ref().map(|postgres| postgres.major_version)))
}

/// Whether it is certain that there has never been anything to restore.
fn is_day_one(repository: &Repository, target: &Path) -> Result<bool> {
    // A volume that is not mounted looks like a repository that was never written.
    if let Location::Directory(path) = repository.location() {
        let parent = path.parent().unwrap_or(path);
        parent.metadata().map_err(|error| unreadable(parent, error))?;
    }
    Ok(repository.find(None, None)?.is_empty() && !restore::is_unfinished(target))
}
