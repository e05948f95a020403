//! Taking a backup. Nothing here writes to the source.

mod checksums;
mod copy;
mod online;
pub mod pace;
pub mod source;
mod tasks;
mod wal;
pub mod walk;
mod warnings;

use jiff::Timestamp;
use tiptoe_api::event::{BackupType, Stage, Warning};
use tiptoe_api::plan::{IoMode, Plan};

use self::pace::Pace;
use self::source::Source;
use self::warnings::Recorder;
use crate::disk::reader::ReadMethod;
use crate::error::{Result, invalid_settings, unreadable};
use crate::observer::Observer;
use crate::postgres::control::Control;
use crate::postgres::session::{Checkpoint, Session};
use crate::repository::codec::Codec;
use crate::repository::manifest::{Corruption, Manifest, Postgres};
use crate::repository::names::BackupId;
use crate::repository::record::Attributes;
use crate::repository::run::{Run, Uploads};
use crate::repository::{FORMAT, Repository};
use crate::store::Location;

pub struct Request {
    pub id: BackupId,
    pub checkpoint: Checkpoint,
    pub codec: Codec,
    pub plan: Plan,
    /// The plan reads buffered only because O_DIRECT does not work.
    pub spare_the_cache: bool,
    pub pace: Pace,
    /// What planning had to say.
    pub warnings: Vec<Warning>,
}

/// What every thread of one backup shares.
#[derive(Clone, Copy)]
struct Context<'a> {
    source: &'a Source,
    plan: &'a Plan,
    method: ReadMethod,
    pace: &'a Pace,
    new_file_attributes: Attributes,
    uploads: &'a Uploads<'a>,
    observer: &'a dyn Observer,
}

impl Context<'_> {
    fn is_online(&self) -> bool {
        self.source.cluster.as_ref().is_some_and(|cluster| cluster.running)
    }
}

pub fn take(
    source: &Source,
    session: Option<Session>,
    repository: &Repository,
    request: Request,
    observer: &dyn Observer,
) -> Result<Manifest> {
    let Request { id, checkpoint, codec, plan, spare_the_cache, pace, warnings } = request;
    let (started_at, observer) = (Timestamp::now(), Recorder::new(observer));
    refuse_repository_inside(source, repository.location())?;
    observer.plan(&plan);
    let about_server = session.iter().flat_map(|session| session.server.warnings.clone());
    warnings.into_iter().chain(about_server).for_each(|warning| observer.warn(warning));
    observer.total(walk::measure(source)?);
    repository.create_if_absent()?;

    let tablespaces = source.tablespaces()?;
    let top = source.dir.stat().map_err(|error| unreadable(source.dir.path(), error))?;
    let method = match plan.io_mode {
        IoMode::Buffered if spare_the_cache => ReadMethod::DontCache,
        IoMode::Buffered => ReadMethod::Buffered,
        IoMode::Auto | IoMode::Direct => ReadMethod::Direct,
    };
    let run = Run::new(source.cluster_id(), codec);
    let (data, corruption, online) =
        run.upload(repository, plan.pack_buffers() + plan.wal_pack_buffers(), |uploads| {
            let new_file_attributes = Attributes::from(&top).for_file_inside();
            let context =
                Context { source, plan: &plan, method, pace: &pace, new_file_attributes, uploads, observer: &observer };
            match session {
                Some(session) => online::copy_cluster(&context, session, &format!("tiptoe {id}"), checkpoint)
                    .map(|(data, corruption, online)| (data, corruption, Some(online))),
                None => {
                    observer.stage(Stage::Copying);
                    copy::copy_files(&context, None).map(|(data, corruption)| (data, corruption, None))
                }
            }
        })?;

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

    let manifest = Manifest {
        format: FORMAT,
        id,
        backup_type: BackupType::Full,
        started_at,
        finished_at: Timestamp::now(),
        source_path: source.dir.path().to_string_lossy().into_owned(),
        postgres: source.cluster.as_ref().map(|cluster| Postgres {
            major_version: cluster.major_version,
            page_checksums: cluster.control.page_checksums,
            wal_segment_bytes: cluster.control.wal_segment_bytes,
            tablespaces,
            online,
        }),
        data,
        read_bytes: data.totals.bytes,
        stored_bytes: run.stored_bytes(),
        plan,
        corruption,
        warnings: observer.into_warnings(),
        cluster: run.cluster,
        runs: vec![run.id],
        fingerprint_key: run.fingerprint_key,
    };
    // The manifest goes last, so a listed backup is always whole.
    repository.commit(&manifest)?;
    Ok(manifest)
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
