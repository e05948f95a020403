//! A backup that is tried more than once: finding that an earlier attempt has stored it, and starting again as a full
//! backup when the parent, the earlier backup that an incremental builds on, turns out to be damaged.

use tiptoe_api::event::Warning;

use super::request::{BackupRequest, RequestedBackupType};
use super::take;
use crate::reporting::error::{Result, invalid_settings};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::BackupId;
use crate::source::{OpenedSource, Source, SourceAddress};

/// Fetches the manifest of the backup `id`, if it exists. This is how a retry learns the result of an attempt that
/// finished but could not report it, even if the database has gone since, in which case `source` is `None`.
///
/// Another source's backup of that name does not count: one of another cluster is ignored, and one of another
/// directory is refused.
pub fn find_already_stored(
    repository: &Repository,
    id: &BackupId,
    source: Option<&Source>,
) -> Result<Option<Manifest>> {
    let cluster = source.map(Source::cluster_id);
    let Some(name) = repository.find_backups(cluster.as_ref(), Some(id))?.pop() else { return Ok(None) };
    let Some(manifest) = repository.load_manifest(&name.cluster, &name.id)? else { return Ok(None) };
    if let Some(source) = source
        && source.dir.path().to_string_lossy() != manifest.source_path
    {
        let message = format!("backup {id} exists, and is of {}", manifest.source_path);
        return Err(invalid_settings(message, "choose another ID"));
    }
    Ok(Some(manifest))
}

/// Takes the backup. If that meets damage in the repository, it changes `request` to ask for a full backup, and tries
/// once more. `address` is where `opened` came from.
pub fn take_or_restart_as_full(
    opened: OpenedSource,
    address: &SourceAddress,
    repository: &Repository,
    request: &mut BackupRequest,
    observer: &dyn Observer,
) -> Result<Manifest> {
    let failure = match take(&opened.source, opened.session, repository, request, observer) {
        Ok(manifest) => return Ok(manifest),
        Err(failure) => failure,
    };
    if !failure.reason.is_damage() || request.requested_type == RequestedBackupType::Full {
        return Err(failure);
    }
    observer.warn(Warning::new("FullInstead", format!("starting again as a full backup: {}", failure.message)));

    // The first attempt has closed its session.
    let reopened = OpenedSource::open_for_backup(address)?;
    reopened.source.expect_cluster(&[opened.source.cluster_id()])?;
    request.requested_type = RequestedBackupType::Full;
    take(&reopened.source, reopened.session, repository, request, observer)
}
