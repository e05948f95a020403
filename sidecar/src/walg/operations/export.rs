//! Writing one of wal-g's backups as a single tar, with the WAL and the settings that let it start.
//!
//! An incremental backup patches the files of those before it, so the backup is first restored into a temporary
//! directory, which needs room for all of it.

use std::io::{self, Write};
use std::path::Path;

use super::recovery::plan_to_end_of_backup;
use super::restore::{link_tablespace, restore};
use crate::reporting::error::{Result, unwritable};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::restore::export::{TABLESPACES_DIR, tablespace_link_target, tar_write_failure};
use crate::restore::request::{RestoreRequest, StartupMode};
use crate::walg::repository::backup::WalgBackup;
use crate::walg::repository::catalog::WalgCatalog;
use crate::walg::repository::wal_archive::WalgWalArchive;

const DOWNLOADS: u32 = 4;

/// Writes `backup` to `out` as a tar, which holds the tablespaces too.
pub fn export(
    repository: &Repository,
    catalog: &WalgCatalog,
    backup: &WalgBackup,
    out: impl Write,
    observer: &dyn Observer,
) -> Result<()> {
    let scratch = tempfile::tempdir().map_err(|error| unwritable(&std::env::temp_dir(), error))?;
    let dir = scratch.path();
    let wal_archive = WalgWalArchive::open(repository, std::slice::from_ref(backup))?;
    let recovery = plan_to_end_of_backup(&wal_archive, backup)?;
    let request = RestoreRequest {
        destination: dir.into(),
        tablespaces_under: Some(dir.join(TABLESPACES_DIR)),
        downloads: DOWNLOADS,
        check_space: true,
        startup_mode: StartupMode::Bare,
        ..RestoreRequest::default()
    };
    restore(catalog, backup, Some(&recovery), &request, observer)?;

    // The restore's links lead into the temporary directory. These are relative, and so hold wherever the tar goes.
    for tablespace in backup.outer_tablespaces() {
        link_tablespace(dir, tablespace.oid, Path::new(&tablespace_link_target(tablespace.oid)))?;
    }
    write_tar(dir, out).map_err(tar_write_failure)
}

fn write_tar(dir: &Path, out: impl Write) -> io::Result<()> {
    let mut builder = tar::Builder::new(out);
    builder.follow_symlinks(false);
    builder.append_dir_all(".", dir)?;
    builder.into_inner()?.flush()
}
