//! Backing up a running cluster: files on one thread, WAL on another, and the session on this one.
//!
//! This thread never waits on the store. Whatever else hangs or fails, it closes the session
//! promptly, and the server lets go of the WAL that we held.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use jiff::Timestamp;
use tiptoe_api::event::Stage;
use tiptoe_api::size;

use super::basis::changes;
use super::files::copy::{Copied, copy_files};
use super::governor::{Felt, Governor};
use super::wal::{StoredWal, WalCopier};
use super::{Context, Request};
use crate::concurrency::pipeline;
use crate::host::io::buffer::Pool;
use crate::host::io::dir::Dir;
use crate::postgres::client::session::{Session, Stopped};
use crate::postgres::client::wal_guard::{Gauge, Limits};
use crate::postgres::lsn::{Lsn, WalRange};
use crate::postgres::on_disk::control::{self, Control};
use crate::postgres::on_disk::history;
use crate::reporting::error::{Failure, Reason, Result, unreadable};
use crate::repository::backups::index::{Index, IndexWriter};
use crate::repository::backups::pack::PackWriter;
use crate::repository::format::manifest::{FileSet, Online};
use crate::repository::format::path::RelPath;
use crate::repository::format::record::{Attributes, Entry, Kind};
use crate::source::configuration::LateFile;

const POLL: Duration = Duration::from_millis(500);
const WAL_LIMITS: Limits = Limits { max_backlog_bytes: u64::MAX, min_free_bytes: None };

enum WalNews {
    /// All before this is safe to read.
    Position(Lsn),
    End(Lsn),
}

pub struct CopiedCluster {
    pub copied: Copied,
    pub online: Online,
    /// One moment after its end, by the database's clock and by ours.
    pub stopped_at: (Timestamp, Instant),
    pub felt: Felt,
    /// For an incremental that read every page.
    pub why_scanned: Option<String>,
}

pub fn copy_cluster(context: &Context, session: Session) -> Result<CopiedCluster> {
    let Context { source, request, uploads, observer, foundation, .. } = *context;
    let (abort, wal_dir) = (uploads.abort, source.wal_dir()?);
    let server = &session.server.clone();
    observer.stage(Stage::Checkpoint);
    let start = session.start_backup(&format!("tiptoe {}", request.id), request.checkpoint, &source.dir)?;
    observer.stage(Stage::Copying);

    let control = Control::read(&source.dir)?;
    let pool = Pool::new(request.plan.wal_pack_buffers() as usize, request.plan.wal_pack_bytes() as usize);
    let copier = WalCopier::new(context, &wal_dir, &pool, &control, start);
    let wal_read_up_to = AtomicU64::new(start.0);
    let (news, news_for_copier) = unbounded();
    let ((files_done, files), (wal_done, wal)) = (bounded(1), bounded(1));
    let gauge = Gauge::new(control.wal_segment_bytes);
    let keeper = Keeper { context, session, wal_dir: &wal_dir, gauge, news, wal_read_up_to: &wal_read_up_to };
    let wal_device = wal_dir.stat().map_err(|error| unreadable(wal_dir.path(), error))?.st_dev;
    let Request { pace, cpu, budget, .. } = request;
    let governor = Governor { pace, cpu, observer, planned_readers: request.plan.readers, budget: *budget, wal_device };
    let origin = WalRange { timeline: control.timeline, start, end: start };
    let (finished, felt, why_scanned) = thread::scope(|scope| {
        // Both channels only ever close.
        let ((governing, governor_is_ready), (copying, copy_has_ended)) = (bounded(0), bounded(0));
        let felt = pipeline::spawn(scope, "governor", move || governor.run(governing, &copy_has_ended));
        let indexer = pipeline::spawn(scope, "indexer", move || {
            let changes = foundation.parent.as_ref().ok().map(|parent| changes::since(context, parent, server, origin));
            governor_is_ready.recv().ok();
            let copied = copy_files(context, Some(start), changes.as_ref().and_then(|changes| changes.as_ref().ok()));
            let copied = abort.on_failure(copied);
            drop(copying);
            copied.and_then(|copied| files_done.send(copied).ok());
            changes?.err()
        });
        let progress = &wal_read_up_to;
        pipeline::spawn(scope, "wal", move || {
            abort.on_failure(copy_wal(copier, &news_for_copier, progress)).flatten().map(|r| wal_done.send(r))
        });
        let finished = abort.on_failure(keeper.see_through(&files, &wal));
        (finished, felt.join().expect("a panic ends the process"), indexer.join().expect("a panic ends the process"))
    });
    abort.check()?;
    let Finished { copied, wal, stopped, stopped_at, last_control } = finished.expect("a failure aborts the run");

    if stopped.start_timeline() != Some(control.timeline) {
        return Err(changed_meanwhile("the timeline changed just as it began"));
    }
    let mut late_files = BTreeMap::new();
    let mut add = |path: &str, contents| late_files.insert(RelPath::known(path), LateFile::File(contents));
    add("backup_label", stopped.label.into_bytes());
    add(control::PATH, last_control.bytes);
    for (timeline, contents) in history::history_files(&wal_dir)? {
        add(&format!("pg_wal/{}", history::file_name(timeline)), contents);
    }
    if !stopped.tablespace_map.is_empty() {
        add("tablespace_map", stopped.tablespace_map.into_bytes());
    }
    late_files.extend(source.configuration.files.clone());
    let history = history::history_of(&wal_dir, wal.ranges.last().map_or(control.timeline, |range| range.timeline))?;
    let control = store_from_memory(context, &pool, &late_files)?;
    let file_set = |index| FileSet { runs: vec![foundation.wal.to_ref()], layers: vec![index] };
    let online = Online {
        standby: server.standby,
        postmaster_started_at: server.started_at,
        history,
        wal_ranges: wal.ranges,
        last_record: wal.last_record,
        wal: file_set(wal.index),
        control: file_set(control),
        configuration: source.configuration.copied.clone(),
    };
    Ok(CopiedCluster { copied, online, stopped_at, felt, why_scanned })
}

pub fn changed_meanwhile(what: &str) -> Failure {
    Failure::new(Reason::BackupInterrupted, format!("cannot finish the backup: {what}"), "back up again")
}

/// `None` if the backup was given up.
fn copy_wal(mut copier: WalCopier, news: &Receiver<WalNews>, read_up_to: &AtomicU64) -> Result<Option<StoredWal>> {
    for news in news {
        let (WalNews::Position(position) | WalNews::End(position)) = news;
        while let Some(end) = copier.store_next_before(position)? {
            read_up_to.store(end.0, Relaxed);
        }
        if let WalNews::End(end) = news {
            return copier.finish(end).map(Some);
        }
    }
    Ok(None)
}

fn store_from_memory(context: &Context, pool: &Pool, files: &BTreeMap<RelPath, LateFile>) -> Result<Index> {
    let (uploads, run, attributes) = (context.uploads, &context.foundation.wal, context.new_file_attributes);
    let (mut pack, mut index) = (PackWriter::new(uploads, run, pool), IndexWriter::new(uploads, run));
    for (path, file) in files {
        let path = path.clone();
        match file {
            LateFile::File(contents) => {
                // The server refuses a private key that its group may read.
                let is_configuration = context.source.configuration.files.contains_key(&path);
                let attributes = if is_configuration { Attributes { mode: 0o600, ..attributes } } else { attributes };
                let entry = Entry { path, kind: Kind::File { bytes: contents.len() as u64 }, attributes };
                index.add(&entry, 0, &pack.append_all(&entry, 0, contents)?)?;
            }
            LateFile::Directory => {
                // Whoever may read the files may enter the directory.
                let mode = attributes.mode | (attributes.mode & 0o444) >> 2;
                index.add(
                    &Entry { path, kind: Kind::Directory, attributes: Attributes { mode, ..attributes } },
                    0,
                    &[],
                )?;
            }
        }
    }
    pack.finish()?;
    index.finish()
}

struct Keeper<'a> {
    context: &'a Context<'a>,
    session: Session,
    wal_dir: &'a Dir,
    gauge: Gauge,
    news: Sender<WalNews>,
    wal_read_up_to: &'a AtomicU64,
}

struct Finished {
    copied: Copied,
    wal: StoredWal,
    stopped: Stopped,
    stopped_at: (Timestamp, Instant),
    last_control: Control,
}

impl Keeper<'_> {
    fn see_through(mut self, files: &Receiver<Copied>, wal: &Receiver<StoredWal>) -> Result<Finished> {
        let copied = self.tend_until(files)?;
        self.context.observer.stage(Stage::Finishing);
        // Last of all files: on a standby it says how far replay must go to make them consistent.
        let last_control = Control::read(&self.context.source.dir)?;
        let stopped = self.session.stop_backup()?;
        // A standby's stop position can lag far behind what its users have already seen.
        let replayed = self.session.server.standby.then(|| self.session.progress()).transpose()?;
        let end = replayed.map_or(stopped.lsn, |progress| stopped.lsn.max(progress.position));
        let stopped_at = (self.session.now()?, Instant::now());
        self.news.send(WalNews::End(end)).ok();
        Ok(Finished { copied, wal: self.tend_until(wal)?, stopped, stopped_at, last_control })
    }

    fn tend_until<T>(&mut self, done: &Receiver<T>) -> Result<T> {
        loop {
            let outcome = done.recv_timeout(POLL);
            self.context.uploads.abort.check()?;
            match outcome {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => self.tend()?,
                Err(RecvTimeoutError::Disconnected) => return Err(changed_meanwhile("one of its threads crashed")),
            }
        }
    }

    /// WAL is released once read, not once stored: if an upload fails, so does the whole backup.
    fn tend(&mut self) -> Result<()> {
        let (progress, read_up_to) = (self.session.progress()?, Lsn(self.wal_read_up_to.load(Relaxed)));
        self.news.send(WalNews::Position(progress.position)).ok();
        self.session.release_wal_before(read_up_to, progress.position)?;

        let situation = self.gauge.measure(&self.context.source.dir, self.wal_dir, &progress, read_up_to)?;
        if !WAL_LIMITS.allow_holding(&situation) {
            let (backlog, free) = (size::format(situation.backlog_bytes), size::format(situation.free_bytes));
            return Err(Failure::new(
                Reason::WalUnavailable,
                format!("gave up the backup to protect the database: it held {backlog} of WAL with {free} free"),
                "check the store's speed, or give the WAL volume more room",
            ));
        }
        Ok(())
    }
}
