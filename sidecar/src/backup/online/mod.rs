//! Backing up a running cluster: its files, the WAL that makes them consistent, and the few files that are known only
//! at the end, such as `backup_label`.
//!
//! The files are copied on one thread and the WAL on another, while the calling thread holds the session. That thread
//! never waits on the store while the session is open. Whatever else hangs or fails, it closes the session promptly,
//! and the server lets go of the WAL that we held.

mod late_files;
mod session_holder;
mod summaries;
mod threads;
mod wal;

use tiptoe_api::event::Stage;

use self::late_files::{collect_late_files, store_late_files};
use self::session_holder::ServerClock;
pub use self::summaries::ChangeDetection;
use self::threads::{FinishedCopy, OnlineCopy};
use super::context::BackupContext;
use super::files::copy::CopiedFiles;
use super::governor::ProbeLatencies;
use super::interruption::backup_interrupted;
use crate::host::io::buffer::Pool;
use crate::postgres::client::session::Session;
use crate::postgres::on_disk::control::ControlFile;
use crate::postgres::on_disk::wal::history::History;
use crate::reporting::error::Result;
use crate::repository::format::manifest::{FileSet, OnlineDetails};

/// All that was stored of a running cluster.
pub struct CopiedCluster {
    pub files: CopiedFiles,
    pub online: OnlineOutcome,
}

/// What the backup of a running cluster has beyond its files.
pub struct OnlineOutcome {
    /// Where the WAL and the late files are stored, and which WAL it is.
    pub manifest_section: OnlineDetails,
    pub server_clock: ServerClock,
    pub probe_latencies: ProbeLatencies,
    pub change_detection: ChangeDetection,
}

/// Starts a backup on the server, stores all that it needs, and closes the session.
pub fn copy_cluster(context: &BackupContext, session: Session) -> Result<CopiedCluster> {
    let copy = start_backup(context, &session)?;
    let finished = copy.copy_files_and_wal(session)?;
    if finished.stop.server_reply.start_timeline() != Some(copy.control.timeline) {
        return Err(backup_interrupted("the timeline changed just as it began"));
    }
    store_rest_and_describe(&copy, finished)
}

/// Has the server start a backup, which waits for a checkpoint.
fn start_backup<'a>(context: &'a BackupContext<'a>, session: &Session) -> Result<OnlineCopy<'a>> {
    let request = context.request;
    let wal_dir = context.source.wal_dir()?;
    context.observer.stage(Stage::Checkpoint);
    let label = format!("tiptoe {}", request.id);
    let start = session.start_backup(&label, request.checkpoint, &context.source.dir)?;
    context.observer.stage(Stage::Copying);

    let control = ControlFile::read(&context.source.dir)?;
    let wal_pack_buffers = Pool::new(request.plan.wal_pack_buffers() as usize, request.plan.wal_pack_bytes() as usize);
    Ok(OnlineCopy { context, server: session.server.clone(), wal_dir, wal_pack_buffers, start, control })
}

/// Stores the files that are known only at the end, and puts together what the manifest says of a running cluster.
fn store_rest_and_describe(copy: &OnlineCopy, finished: FinishedCopy) -> Result<CopiedCluster> {
    let context = copy.context;
    let FinishedCopy { files, wal, stop, probe_latencies, change_detection } = finished;
    let late_files = collect_late_files(context.source, &copy.wal_dir, &stop)?;
    let last_timeline = wal.ranges.last().map_or(copy.control.timeline, |range| range.timeline);
    let history = History::read(&copy.wal_dir, last_timeline)?;
    let late_files_index = store_late_files(context, &copy.wal_pack_buffers, &late_files)?;

    // The WAL and the late files share one run of objects, which is complete only at this point.
    let wal_run = context.basis.wal_run.to_ref();
    let manifest_section = OnlineDetails {
        standby: copy.server.standby,
        postmaster_started_at: copy.server.started_at,
        wal_ranges: wal.ranges,
        last_record: wal.last_record,
        wal: FileSet { runs: vec![wal_run.clone()], layers: vec![wal.index] },
        control: FileSet { runs: vec![wal_run], layers: vec![late_files_index] },
        configuration: context.source.configuration.copied.clone(),
        last_summary: summaries::newest_summary(&copy.wal_dir, &history),
        history,
    };
    let online = OnlineOutcome { manifest_section, server_clock: stop.server_clock, probe_latencies, change_detection };
    Ok(CopiedCluster { files, online })
}
