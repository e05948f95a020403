//! Learning from PostgreSQL's WAL summaries which pages have changed since the parent, the backup that an incremental
//! builds on. The other pages then need not be read.
//!
//! That takes summaries of all the WAL since the parent's start (`reading`), and proof that this server has had the
//! parent's own WAL (`descent`). Any doubt means a scan, which reads and compares every page, and is always right.

mod descent;
mod folder;
mod reading;

use std::io;

use self::descent::ServerLineage;
use self::folder::SummaryFolder;
use crate::backup::context::BackupContext;
use crate::host::io::dir::Dir;
use crate::postgres::client::session::ServerInfo;
use crate::postgres::lsn::{Lsn, Timeline, WalRange};
use crate::postgres::on_disk::wal::history::History;
use crate::postgres::on_disk::wal::summaries::SummarizedChanges;
use crate::repository::format::encoding::fingerprint::PAGE_BYTES;
use crate::repository::format::manifest::{Manifest, OnlineDetails, SummaryFile};

/// How a backup has found the pages to store.
#[derive(Clone)]
pub enum ChangeDetection {
    /// It read only the pages that WAL summaries name.
    Summaries,
    /// It read every page.
    Scan {
        /// Why summaries were of no use, for people.
        reason: String,
    },
}

/// Finds the pages that changed from the parent's start to this backup's, which is at `start` on `timeline`. The error
/// says, for people, why the backup must scan instead.
pub fn changes_since_parent(
    context: &BackupContext,
    server: &ServerInfo,
    timeline: Timeline,
    start: Lsn,
) -> Result<SummarizedChanges, String> {
    let parent = context.basis.parent().ok_or("there is no parent")?;
    check_summaries_apply(context, server, parent)?;
    let parent_online = parent.online().ok_or("the parent is of a stopped cluster")?;
    let wal_dir = context.source.wal_dir().map_err(|failure| failure.message)?;
    let history = History::read(&wal_dir, timeline).map_err(|failure| failure.message)?;
    let wal_since_parent = wal_since_parent(parent_online, &history, start)?;

    let folder = SummaryFolder::open(&wal_dir).map_err(summaries_unusable)?;
    let changes = reading::read_changes(&folder, &wal_since_parent, context.uploads.abort);
    let changes = changes.map_err(summaries_unusable)?;
    // This comes after the reading, which has waited for the server to write every summary that it looks at.
    let lineage = ServerLineage {
        started_at: server.started_at,
        history: &history,
        backup_start: start,
        summarized: folder.list().map_err(summaries_unusable)?,
        parents_summary: parent_online.last_summary.as_ref().and_then(|summary| folder.identify(summary.wal).ok()),
    };
    lineage.check_descent(parent_online, parent.started_at)?;
    Ok(changes)
}

/// Identifies the newest summary of the WAL that `history` leads through. A backup can do without one, so any failure
/// gives `None`.
pub fn newest_summary(wal_dir: &Dir, history: &History) -> Option<SummaryFile> {
    let folder = SummaryFolder::open(wal_dir).ok()?;
    let is_in_history = |wal: &WalRange| history.span_at(wal.start).history.timeline == wal.timeline;
    let newest = folder.list().ok()?.into_iter().rfind(is_in_history)?;
    folder.identify(newest).ok()
}

fn summaries_unusable(error: io::Error) -> String {
    format!("WAL summaries cannot be used: {error}")
}

/// Fails if there are no summaries, or if the pages that they leave out would have to be read all the same.
fn check_summaries_apply(context: &BackupContext, server: &ServerInfo, parent: &Manifest) -> Result<(), &'static str> {
    if server.major_version < 17 {
        return Err("WAL summaries need PostgreSQL 17");
    }
    if !server.summarizes_wal {
        return Err("summarize_wal is off");
    }
    // Only a page that is read can be found corrupt, or sound again.
    if parent.corruption.pages > 0 {
        return Err("the parent holds corrupt pages");
    }
    let control = &context.source.cluster.as_ref().ok_or("the source is not a cluster")?.control;
    if control.block_bytes != PAGE_BYTES {
        return Err("the cluster's blocks are not 8 KiB");
    }
    // `pg_checksums` rewrites pages without WAL.
    if parent.postgres.as_ref().is_some_and(|cluster| cluster.page_checksums != control.page_checksums) {
        return Err("page checksums were turned on or off since the parent");
    }
    Ok(())
}

/// Returns the WAL from the parent's start to `start`, as one range for each timeline of `history` that it lies on.
fn wal_since_parent(parent: &OnlineDetails, history: &History, start: Lsn) -> Result<Vec<WalRange>, &'static str> {
    let parent_wal = parent.wal_ranges.first().ok_or("the parent has no WAL")?;
    if history.span_at(parent_wal.start).history.timeline != parent_wal.timeline {
        return Err("the server's timeline does not lead through the parent's start");
    }
    if parent_wal.start > start {
        return Err("the server is behind the parent");
    }
    let mut ranges = Vec::new();
    let mut position = parent_wal.start;
    while position < start {
        let span = history.span_at(position);
        let end = span.end.min(start);
        ranges.push(WalRange { timeline: span.history.timeline, start: position, end });
        position = end;
    }
    Ok(ranges)
}
