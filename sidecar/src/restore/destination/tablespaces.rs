//! Deciding which directory each tablespace is restored into.
//!
//! A tablespace goes where the last `--tablespace` mapping for it says, or else under `--tablespaces-under`, or else to
//! its original location. No tablespace's directory may hold the data directory, or overlap another's.

use std::fs;
use std::path::{Path, PathBuf};

use super::real_path::resolve_real_path;
use crate::host::io::writer::create_dirs_durably;
use crate::reporting::error::{Failure, Reason, Result, damaged, invalid_settings, unwritable};
use crate::repository::format::manifest::Tablespace;
use crate::restore::request::{RestoreRequest, TablespaceLinks, TablespaceMapping};

/// A tablespace, and where a restore puts it.
#[derive(Clone)]
pub struct PlacedTablespace {
    /// Its OID, and its location on the source.
    pub original: Tablespace,
    /// The real path of the directory that its files are written to.
    pub dir: PathBuf,
    /// What its link in `pg_tblspc` is to say.
    pub link_target: PathBuf,
}

impl PlacedTablespace {
    /// The path of its link, from the top of the data directory.
    pub fn link_path(&self) -> String {
        format!("pg_tblspc/{}", self.original.oid)
    }

    /// Whether the two have one directory, or one's lies inside the other's.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        other.dir.starts_with(&self.dir) || self.dir.starts_with(&other.dir)
    }

    /// Whether this takes the place of `earlier`, both on the source and here. A tablespace can take the location only
    /// of one that has been dropped, so those two may share a directory.
    pub(super) fn succeeds(&self, earlier: &Self) -> bool {
        self.dir == earlier.dir && self.original.location == earlier.original.location
    }

    pub(super) fn overlap_failure(&self) -> Failure {
        let oid = self.original.oid;
        let message = format!("tablespace {oid} cannot go to {}: that overlaps another", self.dir.display());
        invalid_settings(message, "give each tablespace a directory of its own with --tablespace")
    }
}

/// Places tablespaces that exist at the same time. `data_dir` is the real path that the cluster is restored to.
pub fn place_all(
    tablespaces: &[Tablespace],
    request: &RestoreRequest,
    data_dir: &Path,
) -> Result<Vec<PlacedTablespace>> {
    let mut all_placed = Vec::new();
    for tablespace in tablespaces {
        let placed = place_one(tablespace, request, data_dir)?;
        if all_placed.iter().any(|other| placed.overlaps(other)) {
            return Err(placed.overlap_failure());
        }
        all_placed.push(placed);
    }
    Ok(all_placed)
}

/// Places one tablespace, without regard to the others.
pub(super) fn place_one(
    tablespace: &Tablespace,
    request: &RestoreRequest,
    data_dir: &Path,
) -> Result<PlacedTablespace> {
    if !tablespace.location.starts_with('/') {
        return Err(damaged(format_args!("tablespace {} has no absolute location", tablespace.oid)));
    }
    let dir = resolve_real_path(&requested_directory(tablespace, request))?;
    let link_target = match request.tablespace_links {
        TablespaceLinks::ToRestoredDirectories => dir.clone(),
        TablespaceLinks::ToOriginalLocations => PathBuf::from(&tablespace.location),
    };
    let placed = PlacedTablespace { original: tablespace.clone(), dir, link_target };
    if data_dir.starts_with(&placed.dir) {
        return Err(placed.overlap_failure());
    }
    Ok(placed)
}

fn requested_directory(tablespace: &Tablespace, request: &RestoreRequest) -> PathBuf {
    if let Some(mapped) = request.tablespaces.iter().rev().find_map(|mapping| mapping.new_location(tablespace)) {
        return mapped.to_owned();
    }
    match &request.tablespaces_under {
        Some(parent) => parent.join(tablespace.oid.to_string()),
        None => PathBuf::from(&tablespace.location),
    }
}

/// Fails if a mapping is about none of `tablespaces`, since a mistyped one would leave its tablespace where it was.
pub fn refuse_unused_mappings(tablespaces: &[Tablespace], mappings: &[TablespaceMapping]) -> Result<()> {
    for mapping in mappings {
        if tablespaces.iter().all(|tablespace| mapping.new_location(tablespace).is_none()) {
            let message = format!("--tablespace {} matches no tablespace of the backup", mapping.as_str());
            return Err(invalid_settings(message, format!("it has: {}", describe_all(tablespaces))));
        }
    }
    Ok(())
}

fn describe_all(tablespaces: &[Tablespace]) -> String {
    if tablespaces.is_empty() {
        return "none".to_owned();
    }
    let describe = |tablespace: &Tablespace| format!("{} (OID {})", tablespace.location, tablespace.oid);
    tablespaces.iter().map(describe).collect::<Vec<_>>().join(", ")
}

/// Creates the directory for a tablespace that unchanged WAL creates. Replay links such a tablespace to its original
/// location, which must be there and must not be another server's.
pub fn prepare_original_location(location: &Path) -> Result<()> {
    if location.is_absolute() && !has_entries(location) {
        return create_dirs_durably(location, 0o755).map_err(|error| unwritable(location, error));
    }
    Err(Failure::new(
        Reason::TargetNotEmpty,
        format!("the WAL to replay creates a tablespace in {}, which is not empty", location.display()),
        "restore on another machine, or from a backup taken after the tablespace was created, with --tablespace",
    ))
}

fn has_entries(dir: &Path) -> bool {
    fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some())
}
