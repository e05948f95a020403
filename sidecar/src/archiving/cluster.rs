//! Telling which cluster's WAL archive a pushed or fetched file belongs to. A repository may hold several.

use std::collections::BTreeSet;
use std::path::Path;

use crate::host::io::dir::Dir;
use crate::postgres::on_disk::control::ControlFile;
use crate::reporting::error::{Result, invalid_settings};
use crate::repository::format::names::{ClusterId, MANIFESTS_PREFIX};
use crate::repository::{Repository, archive};

/// The cluster for the file at `wal_path`. That is the first of: the one that the user has `named`, that of the data
/// directory whose `pg_wal` holds the file, that of the working directory, and the repository's only one.
pub(super) fn choose_cluster(repository: &Repository, named: Option<&ClusterId>, wal_path: &Path) -> Result<ClusterId> {
    if let Some(cluster) = named {
        return Ok(cluster.clone());
    }
    let control_above_file = wal_path.ancestors().nth(2).and_then(read_control_file);
    // PostgreSQL runs both of its commands in the data directory.
    if let Some(control) = control_above_file.or_else(|| read_control_file(Path::new("."))) {
        return Ok(ClusterId::from_system_id(Some(control.system_id)));
    }
    find_only_cluster(repository)?.ok_or_else(|| {
        invalid_settings("cannot tell which cluster this is for", "run this in the data directory, or pass --cluster")
    })
}

/// `None` if `directory` is not a data directory, or its `pg_control` cannot be read.
pub(super) fn read_control_file(directory: &Path) -> Option<ControlFile> {
    let directory = Dir::open(directory).ok()?;
    ControlFile::read(&directory).ok()
}

/// `None` unless exactly one cluster has WAL or backups in the repository.
fn find_only_cluster(repository: &Repository) -> Result<Option<ClusterId>> {
    let mut folders = repository.store().folders(archive::PREFIX)?;
    folders.extend(repository.store().folders(MANIFESTS_PREFIX)?);
    let mut clusters: BTreeSet<ClusterId> = folders.iter().filter_map(|name| name.parse().ok()).collect();
    Ok(if clusters.len() == 1 { clusters.pop_first() } else { None })
}
