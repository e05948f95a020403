//! Where `restore_command` looks for a file: first on the local disk, and then in the repository's WAL archive.
//!
//! The two are separate steps, since the first spares the caller opening the repository at all.

use super::delivery::deliver_bytes;
use super::request::{FetchOutcome, FetchRequest};
use super::restore::{deliver_backups_own_segment, remove_replayed_segments};
use super::segment::fetch_segments;
use super::spool::take_prefetched;
use crate::archiving::cluster::choose_cluster;
use crate::archiving::file_name::check_wal_file_name;
use crate::archiving::timelines::find_history;
use crate::host::io::dir::Dir;
use crate::postgres::lsn::SegmentName;
use crate::postgres::lsn::Timeline;
use crate::postgres::on_disk::wal::history::{self, History};
use crate::reporting::error::{Failure, Reason, Result};
use crate::repository::Repository;
use crate::repository::archive::Archive;

/// Checks the file's name, and delivers it if a restore or an earlier call has left it on the local disk. This must
/// come before any other source is asked.
pub fn fetch_from_disk(request: &FetchRequest) -> Result<FetchOutcome> {
    check_wal_file_name(request.name)?;
    if request.restored_up_to.is_some() {
        remove_replayed_segments(request.name)?;
        if deliver_backups_own_segment(request.name, request.destination)? == FetchOutcome::Delivered {
            return Ok(FetchOutcome::Delivered);
        }
    }
    Ok(take_prefetched(request.name, request.destination))
}

/// The failure for an address that holds no repository. A mistyped address must not pass for the end of the archive.
pub fn no_repository(repository: &Repository) -> Failure {
    let message = format!("there is no repository at {}", repository.location());
    Failure::new(Reason::BackupNotFound, message, "check its address")
}

/// Delivers a segment, a timeline history or another small file from the archive. The caller has checked that the
/// repository exists.
pub fn fetch_from_repository(repository: &Repository, request: &FetchRequest) -> Result<FetchOutcome> {
    let FetchRequest { name, destination, .. } = *request;
    let cluster = choose_cluster(repository, request.cluster, destination)?;
    let archive = Archive { repository, cluster: &cluster };
    let wal_dir = Dir::open(destination.parent().unwrap_or(destination)).ok();

    if let Some(timeline) = timeline_of_segment(name) {
        let history = find_history(archive, wal_dir.as_ref(), timeline)?;
        return fetch_segments(archive, &history, request);
    }
    let small_file = match history::timeline_of(name.as_ref()) {
        Some(timeline) => read_history_file(archive, &find_history(archive, wal_dir.as_ref(), timeline)?)?,
        None => archive.read_file(name)?,
    };
    let Some(bytes) = small_file else { return Ok(FetchOutcome::Absent) };
    deliver_bytes(&bytes, destination)?;
    Ok(FetchOutcome::Delivered)
}

/// `None` if `name` is not that of a segment.
fn timeline_of_segment(name: &str) -> Option<Timeline> {
    // The size of a segment is not known yet, and has no bearing on the timeline.
    let any_segment_bytes = 1;
    SegmentName::parse(name, any_segment_bytes).map(|segment| segment.timeline)
}

/// A history without forks counts as absent, since PostgreSQL has no file for such a timeline.
fn read_history_file(archive: Archive, wanted: &History) -> Result<Option<Vec<u8>>> {
    let mut histories = archive.read_histories()?.into_iter();
    let found = histories.find(|archived| archived.history == *wanted && !archived.history.forks.is_empty());
    Ok(found.map(|archived| archived.file_bytes))
}
