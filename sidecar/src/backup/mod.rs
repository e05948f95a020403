//! Taking a backup. Nothing here writes to the source.

pub mod basis;
pub mod files;
pub mod governor;
mod online;
mod wal;
mod warnings;

use std::io;
use std::time::{Duration, Instant};

use tiptoe_api::event::{Impact, Method, Stage, Warning};
use tiptoe_api::plan::{IoMode, Plan};

use self::basis::foundation::Foundation;
use self::basis::parent::Wanted;
use self::files::copy::{self, Copied};
use self::files::survey::{Survey, survey};
use self::governor::pace::Pace;
use self::governor::{Budget, Felt};
use self::online::CopiedCluster;
use self::warnings::Recorder;
use crate::host::cpu::hold;
use crate::host::cpu::share::CpuShare;
use crate::host::io::buffer::AlignedBuf;
use crate::host::io::reader::{FileReader, ReadMethod};
use crate::host::machine;
use crate::postgres::client::session::{Checkpoint, Session};
use crate::postgres::on_disk::control::Control;
use crate::reporting::error::{Result, invalid_settings, unreadable};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::backups::succession::Acknowledgement;
use crate::repository::backups::uploads::Uploads;
use crate::repository::format::codec::Codec;
use crate::repository::format::manifest::{Corruption, FileSet, Manifest, Parent, Postgres};
use crate::repository::format::names::BackupId;
use crate::repository::format::record::Attributes;
use crate::source::Source;
use crate::store::Location;

pub struct Request<'a> {
    pub id: BackupId,
    pub wanted: Wanted,
    pub acknowledgement: Acknowledgement,
    pub full_every: Duration,
    pub max_incrementals: Option<u32>,
    pub checkpoint: Checkpoint,
    pub codec: Codec,
    pub plan: Plan,
    /// What was asked for, where the plan says what can be had.
    pub io_mode: IoMode,
    pub pace: Pace,
    pub max_upload_bytes_per_second: Option<u64>,
    pub cpu: &'a CpuShare,
    pub budget: Budget,
    /// What planning had to say.
    pub warnings: Vec<Warning>,
}

/// What every thread of one backup shares.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    source: &'a Source,
    request: &'a Request<'a>,
    repository: &'a Repository,
    foundation: &'a Foundation,
    method: ReadMethod,
    expected_bytes: u64,
    new_file_attributes: Attributes,
    uploads: &'a Uploads<'a>,
    observer: &'a dyn Observer,
}

impl Context<'_> {
    fn is_online(&self) -> bool {
        self.source.cluster.as_ref().is_some_and(|cluster| cluster.running)
    }

    /// A direct read holds a lock that writers need, until this thread next gets a CPU. So `auto` avoids
    /// it for a file that is being written, and for every file while the machine has no CPU to spare.
    fn read(&self, file: &FileReader, buffer: &mut AlignedBuf, offset: u64, len: usize) -> io::Result<usize> {
        let is_auto = self.request.io_mode == IoMode::Auto && file.is_direct();
        if is_auto && (self.request.pace.cpu.is_saturated() || file.is_being_written(offset, len)?) {
            file.read_beside_writers(buffer, offset, len)
        } else {
            file.read_at(buffer, offset, len)
        }
    }
}

/// The source comes from [`Source::open_for_backup`].
pub fn take(
    source: &Source,
    session: Option<Session>,
    repository: &Repository,
    request: &Request,
    observer: &dyn Observer,
) -> Result<Manifest> {
    take_and_amend(source, session, repository, request, observer, |_| {})
}

/// `amend` may change the manifest before it is committed, which lets a simulation do without a server.
pub fn take_and_amend(
    source: &Source,
    session: Option<Session>,
    repository: &Repository,
    request: &Request,
    observer: &dyn Observer,
    amend: impl FnOnce(&mut Manifest),
) -> Result<Manifest> {
    let (plan, observer) = (&request.plan, Recorder::new(observer));
    refuse_repository_inside(source, repository.location())?;
    observer.plan(plan);
    request.warnings.iter().cloned().chain(source.warnings(session.as_ref())).for_each(|it| observer.warn(it));
    let departure = session.as_ref().map(|session| session.departure.clone()).unwrap_or_default();
    let before = survey(source, plan.readers)?;
    observer.total(before.bytes);
    repository.prepare_for_writing()?;

    let (foundation, lease) = Foundation::lay(repository, source, request, &observer)?;
    if let Some(why) = foundation.parent.as_ref().err().filter(|_| request.wanted == Wanted::Incremental) {
        observer.warn(Warning::new("FullInstead", format!("taking a full backup instead: {why}")));
    }
    let stored = store(source, session, repository, request, &foundation, before, observer);
    let outcome = stored.and_then(|mut manifest| {
        amend(&mut manifest);
        foundation.commit(repository, &lease, &mut manifest).map(|()| manifest)
    });
    // Of all that the repository holds, only the parent's indexes are read and trusted.
    if let (Err(failure), Ok(parent)) = (&outcome, &foundation.parent)
        && failure.reason.is_damage()
    {
        repository.set_damaged(parent, true).ok();
    }
    lease.release_after(outcome.map_err(|failure| departure.explain(failure)))
}

/// Stores all but the manifest.
fn store(
    source: &Source,
    session: Option<Session>,
    repository: &Repository,
    request: &Request,
    foundation: &Foundation,
    before: Survey,
    observer: Recorder,
) -> Result<Manifest> {
    let (plan, started) = (&request.plan, Instant::now());
    let tablespaces = source.tablespaces()?;
    let top = source.dir.stat().map_err(|error| unreadable(source.dir.path(), error))?;
    let method = match (request.io_mode, plan.io_mode) {
        (IoMode::Buffered, _) => ReadMethod::Buffered,
        (_, IoMode::Buffered) => ReadMethod::Sparing,
        _ => ReadMethod::Direct,
    };
    let (threads, max_rate) = (plan.pack_buffers() + plan.wal_pack_buffers(), request.max_upload_bytes_per_second);
    let (copied, online, felt, why_scanned) = repository.upload(threads, max_rate, |uploads| {
        let new_file_attributes = Attributes::from(&top).for_file_inside();
        let context = Context {
            source,
            request,
            repository,
            foundation,
            method,
            expected_bytes: before.bytes,
            new_file_attributes,
            uploads,
            observer: &observer,
        };
        match session {
            Some(session) => {
                let CopiedCluster { copied, online, stopped_at, felt, why_scanned } =
                    online::copy_cluster(&context, session)?;
                Ok((copied, Some((online, stopped_at)), felt, why_scanned))
            }
            None => {
                observer.stage(Stage::Copying);
                Ok((
                    copy::copy_files(&context, None, None)?,
                    None,
                    Felt::default(),
                    Some("no server is running".into()),
                ))
            }
        }
    })?;
    let Copied { index, corruption, elapsed, counts } = copied;

    // The manifest must list exactly the tablespaces that the walk saw.
    if source.tablespaces()? != tablespaces {
        return Err(online::changed_meanwhile("a tablespace was created or dropped while it ran"));
    }
    if let Some(cluster) = source.cluster.as_ref().filter(|cluster| !cluster.running)
        && (source.dir.contains("postmaster.pid") || Control::read(&source.dir)? != cluster.control)
    {
        return Err(online::changed_meanwhile("the stopped cluster was started while it ran"));
    }
    corruption_warning(&corruption).into_iter().for_each(|warning| observer.warn(warning));

    let impact = Impact {
        bytes_per_second: (counts.read_bytes as f64 / elapsed.as_secs_f64()) as u64,
        cached_bytes_before: before.cached_bytes,
        // A report is no reason to lose a backup.
        cached_bytes_after: survey(source, plan.readers).ok().and_then(|after| after.cached_bytes),
        cpu_millis: (hold::own_cpu_seconds() * 1000.0) as u64,
        peak_memory_bytes: machine::peak_memory_bytes(),
        probe_before: felt.before,
        probe_during: felt.during,
        yielded_millis: (request.pace.yielded() / plan.readers).as_millis() as u64,
    };
    let parent = foundation.parent.as_ref().ok();
    let (method, type_reason) = match (&foundation.parent, why_scanned) {
        (Err(why_full), _) => (Method::Scan, why_full.clone()),
        (Ok(_), Some(why)) => (Method::Scan, format!("every page was compared, since {why}")),
        (Ok(_), None) => (Method::Summaries, "WAL summaries named the pages to read".to_owned()),
    };
    let layers = parent.iter().flat_map(|parent| &parent.data.layers).copied().chain([index]).collect();
    let (online, stopped_at) = online.unzip();
    let finished_at = stopped_at.map_or_else(|| repository.now(), |(time, instant)| time + instant.elapsed());
    Ok(Manifest {
        id: request.id.clone(),
        parent: parent.map(|it| Parent {
            id: it.id.clone(),
            method: method.into(),
            full_started_at: it.full_started_at(),
        }),
        type_reason,
        sequence: 0,
        replaces: Vec::new(),
        started_at: finished_at - started.elapsed(),
        finished_at,
        source_path: source.dir.path().to_string_lossy().into_owned(),
        postgres: source.cluster.as_ref().map(|cluster| Postgres {
            major_version: cluster.major_version,
            page_checksums: cluster.control.page_checksums,
            wal_segment_bytes: cluster.control.wal_segment_bytes,
            tablespaces,
            tablespace_bytes: counts.tablespace_bytes.into_iter().collect(),
            online,
        }),
        data: FileSet { runs: foundation.data_runs(|run| counts.resumed_bytes.contains_key(&run)), layers },
        read_bytes: counts.read_bytes,
        stored_bytes: foundation.data.to_ref().bytes + foundation.wal.to_ref().bytes,
        resumed_bytes: counts.resumed_bytes.values().sum(),
        plan: plan.clone().into(),
        impact: impact.into(),
        corruption,
        warnings: observer.into_warnings().into_iter().map(Into::into).collect(),
        cluster: source.cluster_id(),
        fingerprint_key: foundation.fingerprint_key.clone(),
    })
}

pub fn refuse_repository_inside(source: &Source, location: &Location) -> Result<()> {
    let Location::Directory(path) = location else { return Ok(()) };
    let real = path.ancestors().find_map(|existing| existing.canonicalize().ok());
    if real.is_some_and(|real| real.starts_with(source.dir.path())) {
        let message = format!("the repository {location} lies inside {}", source.dir.path().display());
        return Err(invalid_settings(message, "keep the repository outside the directory that is backed up"));
    }
    Ok(())
}

pub fn corruption_warning(corruption: &Corruption) -> Option<Warning> {
    let named: Vec<_> =
        corruption.examples.iter().take(5).map(|page| format!("{} block {}", page.path, page.block)).collect();
    let message = format!(
        "pages that fail their checksum in the database: {}, including {}; the backup holds them as they are, so \
         keep an older one and check the storage",
        corruption.pages,
        named.join(", "),
    );
    (corruption.pages > 0).then(|| Warning::new("CorruptPages", message))
}
