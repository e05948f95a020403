//! The threads that copy a running cluster, and the channels between them.
//!
//! - The governor measures the database's latency, and slows the readers of files down to suit it.
//! - The indexer copies the files, with the help of those readers.
//! - The WAL thread stores each segment once the server has filled it.
//! - The calling thread holds the session, and stops the backup when the files are copied.
//!
//! A thread that fails records its failure in the shared `abort`, which stops the others. It does so before it closes
//! its channel, so that the real cause is the one reported.

use std::sync::atomic::AtomicU64;
use std::thread;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};

use super::session_holder::{BackupSessionHolder, BackupStop, SessionOutcome};
use super::summaries::{self, ChangeDetection};
use super::wal::{BackupWal, BackupWalCopier, WalCopyLimit};
use crate::backup::context::BackupContext;
use crate::backup::files::copy::{CopiedFiles, copy_files};
use crate::backup::governor::{Governor, ProbeLatencies};
use crate::concurrency::pipeline;
use crate::host::io::buffer::Pool;
use crate::host::io::dir::Dir;
use crate::postgres::client::session::{ServerInfo, Session};
use crate::postgres::client::wal_guard::WalVolumeGauge;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::control::ControlFile;
use crate::reporting::error::{Result, unreadable};

/// A backup that the server has started, and whose files and WAL are to be copied.
pub struct OnlineCopy<'a> {
    pub context: &'a BackupContext<'a>,
    pub server: ServerInfo,
    pub wal_dir: Dir,
    /// The buffers in which WAL waits for its upload.
    pub wal_pack_buffers: Pool,
    /// Where the backup's WAL begins.
    pub start: Lsn,
    /// `pg_control`, as it was just after the backup started.
    pub control: ControlFile,
}

/// What the threads have to show once all of them have ended.
pub struct FinishedCopy {
    pub files: CopiedFiles,
    pub wal: BackupWal,
    pub stop: BackupStop,
    pub probe_latencies: ProbeLatencies,
    pub change_detection: ChangeDetection,
}

/// The indexer's ends of its channels.
struct IndexerChannels {
    /// This closes once the governor has decided how fast the readers may start.
    governor_is_ready: Receiver<()>,
    /// Closing this stops the governor.
    keep_governing: Sender<()>,
    copied_files: Sender<CopiedFiles>,
}

impl OnlineCopy<'_> {
    /// Copies the files and the WAL, stops the backup on the server, and closes the session.
    pub fn copy_files_and_wal(&self, session: Session) -> Result<FinishedCopy> {
        let abort = self.context.uploads.abort;
        let wal_copier =
            BackupWalCopier::new(self.context, &self.wal_dir, &self.wal_pack_buffers, &self.control, self.start);
        let wal_read_up_to = &AtomicU64::new(self.start.0);
        let (limit_sender, limit_receiver) = unbounded();
        let session_holder = self.session_holder(session, limit_sender, wal_read_up_to);
        let governor = self.governor()?;

        let (files_sender, files_receiver) = bounded(1);
        let (wal_sender, wal_receiver) = bounded(1);
        // Nothing is ever sent on these two channels. They signal by closing.
        let (governor_is_starting, governor_is_ready) = bounded(0);
        let (keep_governing, stop_governing) = bounded(0);
        let channels = IndexerChannels { governor_is_ready, keep_governing, copied_files: files_sender };

        thread::scope(|scope| {
            let governor =
                pipeline::spawn(scope, "governor", move || governor.run(governor_is_starting, &stop_governing));
            let indexer = pipeline::spawn(scope, "indexer", move || self.run_indexer(channels));
            let wal_thread = pipeline::spawn(scope, "wal", move || {
                let copied = wal_copier.copy_until_end(&limit_receiver, wal_read_up_to);
                if let Some(Some(wal)) = abort.on_failure(copied) {
                    wal_sender.send(wal).ok();
                }
            });
            let outcome = abort.on_failure(session_holder.hold_until_copied(&files_receiver, &wal_receiver));
            let probe_latencies = governor.join().expect("a panic ends the process");
            let change_detection = indexer.join().expect("a panic ends the process");
            wal_thread.join().expect("a panic ends the process");

            abort.check()?;
            let SessionOutcome { files, wal, stop } = outcome.expect("a failure aborts the run");
            Ok(FinishedCopy { files, wal, stop, probe_latencies, change_detection })
        })
    }

    fn session_holder<'a>(
        &'a self,
        session: Session,
        wal_limits: Sender<WalCopyLimit>,
        wal_read_up_to: &'a AtomicU64,
    ) -> BackupSessionHolder<'a> {
        BackupSessionHolder {
            context: self.context,
            session,
            wal_dir: &self.wal_dir,
            wal_gauge: WalVolumeGauge::new(self.control.wal_segment_bytes),
            wal_limits,
            wal_read_up_to,
        }
    }

    fn governor(&self) -> Result<Governor<'_>> {
        let request = self.context.request;
        let wal_dir_stat = self.wal_dir.stat().map_err(|error| unreadable(self.wal_dir.path(), error))?;
        Ok(Governor {
            pace: &request.pace,
            cpu: request.cpu_share,
            observer: self.context.observer,
            planned_readers: request.plan.readers,
            budget: request.slowdown_budget,
            wal_device: wal_dir_stat.st_dev,
        })
    }

    /// Copies the files and sends the result on. Returns how it found the pages that differ from the parent's.
    fn run_indexer(&self, channels: IndexerChannels) -> ChangeDetection {
        let changes = summaries::changes_since_parent(self.context, &self.server, self.control.timeline, self.start);
        channels.governor_is_ready.recv().ok();
        let copied = copy_files(self.context, Some(self.start), changes.as_ref().ok());
        let copied = self.context.uploads.abort.on_failure(copied);
        drop(channels.keep_governing);
        if let Some(files) = copied {
            channels.copied_files.send(files).ok();
        }
        match changes {
            Ok(_) => ChangeDetection::Summaries,
            Err(reason) => ChangeDetection::Scan { reason },
        }
    }
}
