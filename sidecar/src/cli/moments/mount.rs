//! `tiptoe mount`: a backup as a data directory, at once, and with `--fill` a restore that finishes underneath it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use tiptoe_api::event::{Event, RestoreSummary, Warning};

use super::options::{ScratchArgs, describe_moment};
use crate::cli::early_exit::{self, SignalMeaning};
use crate::cli::options::repository::RepositoryArgs;
use crate::cli::options::target::TargetArgs;
use crate::cli::output::report::Report;
use crate::host::io::writer::create_dirs_durably;
use crate::open::fill::DurableScratch;
use crate::open::fill::fetch_all::fetch_all;
use crate::open::fuse::{self, Mount, handover};
use crate::open::moment::TemporaryScratch;
use crate::open::prepare::OpenContext;
use crate::reporting::error::{Failure, Reason, Result, invalid_settings, unwritable};
use crate::reporting::observer::Observer;
use crate::restore::destination::claim::list_entries;
use crate::restore::destination::real_path::resolve_real_path;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const PAUSE_BETWEEN_FILLS: Duration = Duration::from_secs(10);
/// Damage does not mend by itself, and each try fetches the damaged parts again.
const PAUSE_AFTER_DAMAGE: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct MountArgs {
    /// An empty directory to show it in
    dir: PathBuf,

    /// Fetch the rest meanwhile and keep every write, until --scratch is an ordinary data directory
    #[arg(long, requires = "scratch")]
    fill: bool,

    /// DIR is a socket instead, through which `tiptoe serve` in another container asks for the mount
    #[arg(long, hide = true, conflicts_with = "fill")]
    hand_over: bool,

    #[command(flatten)]
    scratch: ScratchArgs,

    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: &MountArgs, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    if args.hand_over {
        return hand_over(args, repository, report);
    }
    let context = args.scratch.context(repository, report)?;
    let mount_point = prepare_mount_point(&args.dir, &args.scratch.parent(), args.fill)?;
    if args.fill {
        return mount_and_fill(args, &context, &mount_point, report);
    }
    let scratch =
        args.scratch.open_at(&context, &args.target, |request| TemporaryScratch::restore(&context, request))?;
    let mount = Mount::serve(scratch.directory.clone(), &mount_point)?;
    announce(&mount_point, &scratch.summary, "Ctrl-C unmounts it, and throws away all that was written", report);
    wait_until_unmounted(&mount, Duration::MAX);
    Ok(0)
}

/// Serves one other container until that ends. The result says what was mounted, as that of a restore would.
fn hand_over(args: &MountArgs, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    // Listening comes first, so that the other side learns of a failure by losing its connection.
    let request = handover::accept(&args.dir)?;
    let context = args.scratch.context(repository, report)?;
    let scratch =
        args.scratch.open_at(&context, &args.target, |request| TemporaryScratch::restore(&context, request))?;
    let connection = request.grant(scratch.directory.clone())?;
    early_exit::set_signal_meaning(SignalMeaning::Finished);
    report.result(&Event::Restore(scratch.summary.clone()), &format!("mounted {}", describe_moment(&scratch.summary)));
    connection.wait_until_closed();
    Ok(0)
}

/// Makes the directory if it is missing, takes a dead mount off it, and returns its real path.
fn prepare_mount_point(dir: &Path, scratch: &Path, is_filling: bool) -> Result<PathBuf> {
    fuse::unmount_if_dead(dir);
    let mount_point = resolve_real_path(dir)?;
    let scratch = resolve_real_path(scratch)?;
    if scratch.starts_with(&mount_point) || (is_filling && mount_point.starts_with(&scratch)) {
        return Err(invalid_settings(
            "the mount and --scratch lie one inside the other",
            "give each a directory of its own",
        ));
    }
    let cannot_write = |error| unwritable(dir, error);
    create_dirs_durably(&mount_point, 0o755).map_err(cannot_write)?;
    if !list_entries(&mount_point).map_err(cannot_write)?.is_empty() {
        let message = format!("cannot mount on {}: it is not empty", dir.display());
        return Err(Failure::new(Reason::TargetNotEmpty, message, "choose an empty directory"));
    }
    Ok(mount_point)
}

fn mount_and_fill(args: &MountArgs, context: &OpenContext, mount_point: &Path, report: &Report) -> Result<u8> {
    let path = args.scratch.parent();
    let mut scratch = DurableScratch::open(context, &path, &args.target.to_request())?;
    let mount = Mount::serve(scratch.directory.clone(), mount_point)?;
    let what_next = if scratch.is_resumed {
        format!("going on with what {} holds, whatever target was given", path.display())
    } else {
        format!("filling {} meanwhile", path.display())
    };
    announce(mount_point, scratch.summary(), &what_next, report);

    // The server needs its mount however the fill fares, so a failure is only ever a warning.
    while let Err(failure) =
        fetch_all(context, &scratch.directory, &|| mount.has_ended()).and_then(|()| scratch.finish())
    {
        if mount.has_ended() {
            return Ok(0);
        }
        report.warn(Warning::new(
            "FillStalled",
            format!("the fill cannot finish: {}; {}", failure.message, failure.hint),
        ));
        wait_until_unmounted(&mount, if failure.reason.is_damage() { PAUSE_AFTER_DAMAGE } else { PAUSE_BETWEEN_FILLS });
    }
    report.end_progress();
    let text = format!(
        "{} is complete: when it suits you, stop PostgreSQL and this mount, and start PostgreSQL there",
        path.display()
    );
    report.either(text, &json!({"event": "filled", "scratch": path}));
    wait_until_unmounted(&mount, Duration::MAX);
    Ok(0)
}

fn announce(mount_point: &Path, summary: &RestoreSummary, what_next: &str, report: &Report) {
    early_exit::set_signal_meaning(SignalMeaning::Finished);
    let text = format!("mounted {} on {}\n{what_next}", describe_moment(summary), mount_point.display());
    report.either(text, &json!({"event": "mount", "dir": mount_point, "restore": summary}));
}

fn wait_until_unmounted(mount: &Mount, timeout: Duration) {
    let started_at = std::time::Instant::now();
    while !mount.has_ended() && started_at.elapsed() < timeout {
        std::thread::sleep(POLL_INTERVAL);
    }
}
