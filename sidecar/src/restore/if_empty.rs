//! When `restore --if-empty` may do nothing and still succeed.
//!
//! An init container runs it before every start of the database. It skips a destination that holds data, and a
//! repository that has no backup yet. The second lets the database start empty, so any doubt about it is an error.

use std::path::Path;

use tiptoe_api::event::Warning;

use super::destination::claim;
use crate::reporting::error::{Result, unreadable, unwritable};
use crate::repository::Repository;
use crate::store::Location;

/// Whether `destination` holds anything but what an unfinished restore has left. A `pg_wal` alone does not count: it
/// is a second volume, whose data directory is gone.
pub fn holds_data(destination: &Path) -> Result<bool> {
    let entries = claim::list_entries(destination).map_err(|error| unwritable(destination, error))?;
    let holds_more_than_wal = entries.iter().any(|entry| !entry.ends_with("pg_wal"));
    Ok(holds_more_than_wal && !claim::has_marker(destination))
}

/// Whether it is certain that there has never been anything to restore: the repository holds no backup, and no
/// restore has ever begun in `destination`.
pub fn is_before_first_backup(repository: &Repository, destination: &Path) -> Result<bool> {
    // A volume that is not mounted looks like a repository that was never written.
    if let Location::Directory(path) = repository.location() {
        let parent = path.parent().unwrap_or(path);
        parent.metadata().map_err(|error| unreadable(parent, error))?;
    }
    let backups = repository.find_backups(None, None)?;
    Ok(backups.is_empty() && !claim::has_marker(destination))
}

/// The warning that the database will start empty.
pub fn no_backup_warning(repository: &Repository) -> Result<Warning> {
    let finding = if repository.exists()? {
        "tiptoe has written there before, but it holds no backup"
    } else {
        "nothing has ever been written there, so check the address"
    };
    let message = format!(
        "NO BACKUP WAS FOUND at {}, and the database will start EMPTY: {finding}. Once there is a first backup, pass \
         --require-backup to make this an error",
        repository.location()
    );
    Ok(Warning::new("NoBackup", message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_holds_data_unless_it_is_blank_or_an_unfinished_restore() {
        let rows: [(&[&str], bool); 6] = [
            (&[], false),
            (&["lost+found"], false),
            (&["pg_wal"], false),
            (&["base", claim::MARKER], false),
            (&["base"], true),
            (&["base", "pg_wal"], true),
        ];
        for (names, expected) in rows {
            let destination = tempfile::tempdir().unwrap();
            for name in names {
                std::fs::write(destination.path().join(name), "").unwrap();
            }
            assert_eq!(holds_data(destination.path()), Ok(expected), "{names:?}");
        }
    }
}
