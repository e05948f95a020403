//! Restoring a backup: the whole chain in one pass, each page fetched and written once.
//!
//! Every file and directory is synced, and `pg_control` appears only after that. So PostgreSQL
//! refuses to start on a restore that was cut short, and running it again finishes it.

pub mod destination;
pub mod export;
pub mod files;
pub mod startup;

use std::path::PathBuf;
use std::time::Instant;

use tiptoe_api::event::{RestoreSummary, Stage};

pub use self::destination::claim::{holds_data, is_unfinished};
use self::destination::delta;
use self::destination::directories::Target;
use self::destination::tablespaces::Mapping;
use self::destination::tree::{Treatment, Tree};
use self::files::compare::Comparer;
use self::files::download::Downloader;
use self::files::fetches::{Grouper, Task};
use self::files::parallelism::Parallelism;
use self::files::write_ranges::{self, Window};
use self::startup::cluster::ClusterFiles;
use self::startup::replay::Replay;
use self::startup::staging::{Inspection, Staging};
use crate::concurrency::pipeline::{self, Abort};
use crate::postgres::on_disk::history::History;
use crate::postgres::on_disk::recovery_settings::ArchiveMode;
use crate::recovery::plan::Recovery;
use crate::reporting::error::Result;
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::backups::file_bytes::GAP_BYTES;
use crate::repository::backups::stored::StoredFiles;
use crate::repository::format::manifest::Manifest;

#[derive(Default)]
pub struct Request {
    pub target: PathBuf,
    pub tablespaces: Vec<Mapping>,
    pub tablespaces_under: Option<PathBuf>,
    pub keep_tablespace_links: bool,
    pub downloads: u32,
    pub delta: bool,
    /// Paths that a delta restore must not delete.
    pub precious: Vec<PathBuf>,
    pub dry_run: bool,
    pub check_space: bool,
    /// Follow a primary afterwards, instead of being promoted.
    pub standby: bool,
    pub primary_conninfo: Option<String>,
    /// Leave the settings as they were, and recovery to the user.
    pub bare: bool,
    pub archive_mode: ArchiveMode,
    /// Leave the archived WAL to recovery, which is to run this `tiptoe wal fetch` with further options.
    pub fetch_command: Option<Vec<String>>,
}

#[derive(Default)]
struct Planned {
    files: u64,
    written_bytes: u64,
    fetched_bytes: u64,
}

/// `histories` are all that the repository knows of for the cluster.
pub fn restore(
    repository: &Repository,
    recovery: &Recovery,
    histories: &[History],
    request: &Request,
    observer: &dyn Observer,
) -> Result<RestoreSummary> {
    let (started, manifest) = (Instant::now(), recovery.manifest);
    let staging = Staging::new(repository, recovery);
    let sets: Vec<_> = manifest.file_sets().map(|set| repository.read(manifest, set)).collect::<Result<_>>()?;
    let backup_bytes = manifest.file_sets().map(|set| set.totals().bytes).fold(0, u64::saturating_add);
    let is_staged = request.fetch_command.is_none();
    let wal_bytes = staging.as_ref().map_or(0, Staging::bytes);

    // All that can be refused is refused here, before the first write, and what is quick to find out comes first.
    let mut target = Target::check(manifest, request, observer)?;
    if request.check_space {
        target.check_space(manifest, backup_bytes, wal_bytes, is_staged)?;
    }
    let threads = Parallelism::for_this_process(request.downloads).wal_threads;
    let inspection =
        staging.as_ref().map_or(Ok(Inspection::default()), |staging| staging.inspect(&sets[1], threads))?;
    target.add_created_tablespaces(manifest, request, &inspection.tablespaces)?;
    if request.delta {
        delta::check(repository, &sets[0], &target, &request.precious)?;
    }

    let (wal_bytes, wal_stored_bytes) = if is_staged { (wal_bytes, inspection.stored_bytes) } else { (0, 0) };
    let total_bytes = backup_bytes.saturating_add(wal_bytes);
    let replay = manifest.online().map(|online| Replay { manifest, online, staging, inspection, histories, request });
    let Planned { files, written_bytes, fetched_bytes } = if request.dry_run {
        let mut tree = target.tree(Treatment::Look { delta: request.delta });
        plan(&sets, &mut tree, request, |_| Ok(()))?
    } else {
        observer.total(total_bytes);
        write(manifest, replay.as_ref(), &sets, &target, request, observer)?
    };
    Ok(RestoreSummary {
        id: manifest.id.to_string(),
        cluster: manifest.cluster.to_string(),
        files,
        written_bytes: written_bytes + wal_bytes,
        fetched_bytes: fetched_bytes + wal_stored_bytes,
        recovers_to: replay.as_ref().and_then(Replay::last_record).map(|lsn| lsn.to_string()),
        timeline: replay.as_ref().map(|replay| replay.history().timeline.0),
        dry_run: request.dry_run,
        seconds: started.elapsed().as_secs_f64(),
    })
}

fn write<'a>(
    manifest: &Manifest,
    replay: Option<&Replay>,
    sets: &'a [StoredFiles<'a>],
    target: &Target,
    request: &Request,
    observer: &'a dyn Observer,
) -> Result<Planned> {
    let (claims, mut tree) = target.claim()?;
    observer.stage(Stage::Copying);
    let cluster =
        manifest.postgres.as_ref().map(|postgres| ClusterFiles::start(&target.dir, manifest, postgres, request));
    let (mut cluster, mut planned) = (cluster.transpose()?, Planned::default());
    pipeline::run(
        "download",
        &Abort::default(),
        (0..Parallelism::for_this_process(request.downloads).downloads).map(|_| Downloader::new(observer)).collect(),
        |queue| plan(sets, &mut tree, request, |task| queue.submit(task)).map(|done| planned = done),
        |pieces| pieces.iter().try_for_each(|piece| cluster.as_mut().map_or(Ok(()), |cluster| cluster.add(piece))),
    )?;
    replay.map(|replay| replay.stage(&tree, target, observer)).transpose()?;
    observer.stage(Stage::Finishing);
    cluster.map(|cluster| cluster.finish(&tree, replay, observer)).transpose()?;
    replay.filter(|_| !request.bare).map(|replay| replay.configure(&tree, observer)).transpose()?;
    target.release(claims, &tree).map(|()| planned)
}

/// Reads the indexes, makes the directories, and hands out the work on the files.
fn plan<'a>(
    sets: &'a [StoredFiles<'a>],
    tree: &mut Tree,
    request: &Request,
    submit: impl FnMut(Task<'a>) -> Result<()>,
) -> Result<Planned> {
    let Parallelism { downloads, files_per_task, .. } = Parallelism::for_this_process(request.downloads);
    let mut grouper = Grouper::new(if request.delta { 0 } else { GAP_BYTES }, files_per_task, submit);
    let mut planned = Planned::default();
    let add = |window: Window<'a>| {
        planned.files += u64::from(window.range.start == 0);
        planned.written_bytes += window.wanted_bytes();
        grouper.add(window)
    };
    if request.delta {
        let comparers = (0..downloads).map(|_| Comparer::default()).collect();
        let produce = |queue: &pipeline::Submitter<_>| write_ranges::walk(sets, tree, |window| queue.submit(window));
        pipeline::run("compare", &Abort::default(), comparers, produce, add)?;
    } else {
        write_ranges::walk(sets, tree, add)?;
    }
    Ok(Planned { fetched_bytes: grouper.finish()?, ..planned })
}
