//! Preparing for the tablespaces that were created after the backup, and that replaying the WAL will create again.
//!
//! Replay links such a tablespace to the location that its WAL record names. To put it elsewhere, the restore makes
//! the link itself and empties the location in the record, so that replay uses the link that it finds.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::added_files::finish_added_directory;
use super::inspection::CreatedTablespace;
use crate::postgres::on_disk::wal::patch::WalPatches;
use crate::reporting::error::{Result, unwritable};
use crate::repository::format::path::RelPath;
use crate::restore::destination::claim::list_entries;
use crate::restore::destination::directories::Destination;
use crate::restore::destination::leftovers::remove_if_present;
use crate::restore::destination::tree::{DestinationTree, make_link};

/// Readies the directory of each of the `created` tablespaces, and links those that do not go to their original
/// locations. Returns what must change in the WAL for those.
pub fn prepare(
    created: &[CreatedTablespace],
    destination: &Destination,
    tree: &DestinationTree,
    major_version: u32,
) -> Result<WalPatches> {
    let mut patches = WalPatches::default();
    for (created, placed) in created.iter().zip(destination.created_tablespaces()) {
        // A tablespace of the backup that had this directory is dropped by replay itself, and needed until then.
        let holds_restored_files = destination.backup_tablespaces().iter().any(|other| other.dir == placed.dir);
        if !holds_restored_files {
            remove_files_of_version(&placed.dir, major_version).map_err(|error| unwritable(&placed.dir, error))?;
            finish_added_directory(tree, &placed.dir).map_err(|error| unwritable(&placed.dir, error))?;
        }
        if placed.link_target != Path::new(&created.tablespace.location) {
            let link = tree.real_path(&RelPath::known(&placed.link_path()))?;
            let owner = tree.new_file_attributes();
            make_link(&placed.link_target, &link, &owner).map_err(|error| unwritable(&link, error))?;
            patches.extend(&created.patches);
        }
    }
    Ok(patches)
}

/// A delta restore finds the cluster's own later files in a tablespace's directory. Only those go, since clusters of
/// other major versions may share the directory.
fn remove_files_of_version(dir: &Path, major_version: u32) -> io::Result<()> {
    let prefix = format!("PG_{major_version}_");
    for path in list_entries(dir)? {
        if path.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes())) {
            remove_if_present(&path)?;
        }
    }
    Ok(())
}
