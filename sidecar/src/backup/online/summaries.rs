//! Learning from PostgreSQL's WAL summaries which pages have changed since the parent, the backup that an incremental
//! builds on. The other pages then need not be read.
//!
//! Any doubt means a scan, which reads and compares every page, and is always right.

use std::io::{self, BufReader};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

use crate::backup::context::BackupContext;
use crate::host::io::dir::Dir;
use crate::postgres::client::session::ServerInfo;
use crate::postgres::lsn::{Lsn, Timeline, WalRange};
use crate::postgres::on_disk::wal::summaries::{self, SummarizedChanges};
use crate::repository::format::encoding::fingerprint::PAGE_BYTES;
use crate::repository::format::manifest::Manifest;

/// How long to wait for the next summary. An idle summarizer sleeps for up to 30 s.
const SUMMARIZER_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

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
    let Some(parent) = context.basis.parent() else {
        return Err("there is no parent".into());
    };
    if !server.summarizes_wal {
        let reason =
            if server.major_version < 17 { "WAL summaries need PostgreSQL 17" } else { "summarize_wal is off" };
        return Err(reason.into());
    }
    let wal_since_parent = wal_since_parent(parent, server, timeline, start)?;
    // Only a page that is read can be found corrupt, or sound again.
    if parent.corruption.pages > 0 {
        return Err("the parent holds corrupt pages".into());
    }
    let block_bytes = context.source.cluster.as_ref().map(|cluster| cluster.control.block_bytes);
    if block_bytes != Some(PAGE_BYTES) {
        return Err("the cluster's blocks are not 8 KiB".into());
    }
    let wal_dir = context.source.wal_dir().map_err(|failure| failure.message)?;
    read_summaries(context, &wal_dir, wal_since_parent)
        .map_err(|error| format!("WAL summaries cannot be used: {error}"))
}

/// The WAL from the parent's start to `start`, provided that it holds every change between the two backups.
fn wal_since_parent(
    parent: &Manifest,
    server: &ServerInfo,
    timeline: Timeline,
    start: Lsn,
) -> Result<WalRange, String> {
    // A cluster can be rolled back and run past the parent again on the same timeline, with no gap in its summaries.
    // That takes a restart, so the parent must be of this very postmaster.
    let of_same_postmaster = parent.online().filter(|online| online.postmaster_started_at == server.started_at);
    let Some(parent_wal) = of_same_postmaster.and_then(|online| online.wal_ranges.first()) else {
        return Err("the parent is from another run of the server".into());
    };
    if parent_wal.timeline != timeline || parent_wal.start > start {
        return Err("the timeline has changed since the parent".into());
    }
    Ok(WalRange { timeline, start: parent_wal.start, end: start })
}

/// Reads the summaries that cover `wanted`, and waits for those that the server has yet to write.
fn read_summaries(context: &BackupContext, wal_dir: &Dir, wanted: WalRange) -> io::Result<SummarizedChanges> {
    let mut reader = WalSummaryReader {
        dir: wal_dir.child("summaries".as_ref())?,
        wanted,
        changes: SummarizedChanges::default(),
        covered_up_to: wanted.start,
        last_progress_at: Instant::now(),
    };
    while !reader.is_done() {
        reader.read_available()?;
        if reader.last_progress_at.elapsed() > SUMMARIZER_TIMEOUT || context.uploads.abort.check().is_err() {
            return Err(io::Error::other(format!("the summarizer has stopped at {}", reader.covered_up_to)));
        }
        if !reader.is_done() {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
    Ok(reader.changes)
}

struct WalSummaryReader {
    /// This is `pg_wal/summaries`.
    dir: Dir,
    wanted: WalRange,
    /// What the WAL from the start of `wanted` to `covered_up_to` has changed.
    changes: SummarizedChanges,
    covered_up_to: Lsn,
    last_progress_at: Instant,
}

impl WalSummaryReader {
    fn is_done(&self) -> bool {
        self.covered_up_to >= self.wanted.end
    }

    /// Reads the summaries that exist so far and carry on from `covered_up_to`. Fails if they leave a gap.
    fn read_available(&mut self) -> io::Result<()> {
        // The names sort by timeline and then by start.
        for name in self.dir.list()?.iter() {
            let Some(summarized) = name.to_str().and_then(summaries::range_of) else { continue };
            if summarized.timeline != self.wanted.timeline || summarized.end <= self.covered_up_to {
                continue;
            }
            if self.is_done() {
                break;
            }
            if summarized.start > self.covered_up_to {
                return Err(io::Error::other(format!("none covers {}", self.covered_up_to)));
            }
            let summary = self.dir.open_file(name, OFlags::empty())?;
            self.changes.add(BufReader::new(summary))?;
            self.covered_up_to = summarized.end;
            self.last_progress_at = Instant::now();
        }
        Ok(())
    }
}
