//! Listing one cluster's WAL archive for the objects that no kept backup needs.
//!
//! An archive holds pieces (ranges of WAL), heartbeats (proofs that an idle primary's WAL was all stored), timeline
//! histories and other small files. This file only lists them; [`ArchiveNeeds`] says which may go. Each is handed on as
//! it is listed, so memory does not grow with the archive.

use std::collections::BTreeSet;

use super::decide::wal_objects::{ArchiveNeeds, PieceFilter};
use crate::postgres::on_disk::wal::history::History;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::archive::{Archive, ArchiveListing};
use crate::store::Object;

/// Gives `delete` each object of the archive that can go, each timeline's oldest WAL first.
pub fn for_each_unneeded_object(
    repository: &Repository,
    needs: &ArchiveNeeds,
    delete: &mut dyn FnMut(Object) -> Result<()>,
) -> Result<()> {
    let archive = Archive { repository, cluster: needs.cluster };
    let history_ids_with_wal = for_each_unneeded_piece(archive, needs, delete)?;
    for heartbeat in archive.heartbeat_objects() {
        let heartbeat = heartbeat?;
        if needs.may_delete_heartbeat(&heartbeat, &history_ids_with_wal) {
            delete(heartbeat.object)?;
        }
    }
    let histories =
        if needs.may_delete_histories(&history_ids_with_wal) { archive.history_objects()? } else { Vec::new() };
    for file in archive.file_objects().chain(histories.into_iter().map(Ok)) {
        let file = file?;
        if needs.is_before_cutoff(&file) {
            delete(file)?;
        }
    }
    Ok(())
}

/// Returns the IDs of the histories whose timelines keep some WAL.
fn for_each_unneeded_piece(
    archive: Archive,
    needs: &ArchiveNeeds,
    delete: &mut dyn FnMut(Object) -> Result<()>,
) -> Result<BTreeSet<String>> {
    let histories = read_known_histories(archive, needs)?;
    let mut history_ids_with_wal = BTreeSet::new();
    for history_id in archive.history_ids()? {
        let history = histories.iter().find(|history| history.id() == history_id);
        let mut filter = PieceFilter::new(needs.of_timeline(history));
        for piece in archive.pieces(&history_id) {
            for object in filter.push(piece?) {
                delete(object)?;
            }
            if filter.keeps_all_later_pieces() {
                break;
            }
        }
        if filter.has_kept_any_piece() {
            history_ids_with_wal.insert(history_id);
        }
        for object in filter.finish() {
            delete(object)?;
        }
    }
    Ok(history_ids_with_wal)
}

/// The histories that the archive or the backups know, and those of their ancestors.
fn read_known_histories(archive: Archive, needs: &ArchiveNeeds) -> Result<Vec<History>> {
    let mut known = ArchiveListing::empty(archive.cluster);
    for archived in archive.read_histories()? {
        known.learn_history(&archived.history);
    }
    for backup_wal in &needs.backups {
        known.learn_history(&backup_wal.history);
    }
    Ok(known.histories)
}
