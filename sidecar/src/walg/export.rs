//! One of wal-g's backups as a single tar. A delta patches files, so the chain is put together on disk first.

use std::io::Write;
use std::path::Path;

use super::catalog::{Backup, Catalog};
use super::log::Log;
use super::recovery;
use super::restore::{link_tablespace, restore};
use crate::reporting::error::{Result, unwritable};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::restore::Request;
use crate::restore::export::{TABLESPACES, link_target, unwritten};

pub fn export(
    repository: &Repository,
    catalog: &Catalog,
    backup: &Backup,
    out: impl Write,
    observer: &dyn Observer,
) -> Result<()> {
    let scratch = tempfile::tempdir().map_err(|error| unwritable(&std::env::temp_dir(), error))?;
    let (dir, log) = (scratch.path(), Log::open(repository, std::slice::from_ref(backup))?);
    let tablespaces_under = Some(dir.join(TABLESPACES));
    let request = Request {
        target: dir.into(),
        tablespaces_under,
        downloads: 4,
        check_space: true,
        bare: true,
        ..Request::default()
    };
    restore(catalog, backup, Some((&log, &recovery::to_its_end(&log, backup)?)), &request, observer)?;
    backup
        .tablespaces()
        .iter()
        .filter(|it| backup.inner_path(it).is_none())
        .try_for_each(|it| link_tablespace(dir, it.oid, Path::new(&link_target(it.oid))))?;
    let mut archive = tar::Builder::new(out);
    archive.follow_symlinks(false);
    archive.append_dir_all(".", dir).and_then(|()| archive.into_inner()?.flush()).map_err(unwritten)
}
