//! Going between timeline numbers and timeline histories.
//!
//! PostgreSQL names a file by its timeline's number. The WAL archive keeps timelines apart by their whole history,
//! since a restored copy and a promoted standby may both take the same number.

use crate::host::io::dir::Dir;
use crate::postgres::lsn::Timeline;
use crate::postgres::on_disk::wal::history::{self, History};
use crate::reporting::error::{Failure, Reason, Result};
use crate::repository::archive::{Archive, wal_conflict};

/// The timeline's history from its file in `wal_dir`, or else the archive's only one of that number. If neither has
/// one, the timeline is taken to have no ancestors, as PostgreSQL does.
pub(super) fn find_history(archive: Archive, wal_dir: Option<&Dir>, timeline: Timeline) -> Result<History> {
    let local = match wal_dir {
        Some(wal_dir) => History::read(wal_dir, timeline)?,
        None => History::without_forks(timeline),
    };
    if timeline == Timeline(1) || !local.forks.is_empty() {
        return Ok(local);
    }
    let mut archived = read_histories_numbered(archive, timeline)?;
    if archived.len() > 1 {
        let hint = "use `tiptoe restore --timeline`, which tells them apart";
        return Err(Failure::new(Reason::WalConflict, format!("several timelines are numbered {}", timeline.0), hint));
    }
    Ok(archived.pop().unwrap_or(local))
}

/// Stores a history unless the archive has it. A second history of the same number is refused, since
/// `restore_command` asks by number. `file` is the history file, where it is at hand.
pub(super) fn add_unambiguous_history(archive: Archive, history: &History, file: Option<&[u8]>) -> Result<()> {
    let archived = read_histories_numbered(archive, history.timeline)?;
    if archived.contains(history) {
        return Ok(());
    }
    if !archived.is_empty() {
        return Err(wal_conflict(history::file_name(history.timeline)));
    }
    archive.add_history(history, file)
}

fn read_histories_numbered(archive: Archive, timeline: Timeline) -> Result<Vec<History>> {
    let histories = archive.read_histories()?.into_iter().map(|archived| archived.history);
    Ok(histories.filter(|history| history.timeline == timeline).collect())
}
