//! The directories of one restore: checking all of them, then claiming them, and releasing them at the end.
//!
//! To claim a directory is to put a locked marker file in it, which says that a restore is under way there. Nothing is
//! changed on disk before [`Destination::claim`]. The data directory is claimed first and released last.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tiptoe_api::event::Warning;

use super::claim::{self, DirectoryClaim, MARKER, STAGED_CONTROL_PATH};
use super::leftovers::Leftovers;
use super::real_path::resolve_real_path;
use super::tablespaces::{self, PlacedTablespace};
use super::tree::{DestinationTree, TreeMode};
use crate::postgres::on_disk::backup_manifest;
use crate::reporting::error::{Failure, Result};
use crate::reporting::observer::Observer;
use crate::repository::format::manifest::{Manifest, Tablespace};
use crate::repository::format::path::RelPath;
use crate::restore::request::{RestoreMode, RestoreRequest};

/// Where one backup is restored to: a data directory, and a directory for each tablespace.
pub struct Destination<'a> {
    pub manifest: &'a Manifest,
    pub request: &'a RestoreRequest,
    /// The data directory, as an absolute path that is free of links.
    pub dir: PathBuf,
    /// The backup's tablespaces, and after them those that the replayed WAL creates.
    tablespaces: Vec<PlacedTablespace>,
}

/// The claims on every directory of a destination.
pub struct DestinationClaims {
    data_directory: DirectoryClaim,
    tablespaces: Vec<DirectoryClaim>,
}

impl<'a> Destination<'a> {
    /// Chooses the directories for the backup and its tablespaces, and checks that the restore may write to them.
    pub fn check(manifest: &'a Manifest, request: &'a RestoreRequest, observer: &dyn Observer) -> Result<Self> {
        let dir = resolve_real_path(&request.destination)?;
        let mut destination = Self { manifest, request, dir, tablespaces: Vec::new() };
        let placed = tablespaces::place_all(destination.tablespaces_in_manifest(), request, &destination.dir)?;
        destination.check_data_directory(observer)?;
        for tablespace in placed {
            destination.add_tablespace(tablespace)?;
        }
        Ok(destination)
    }

    fn check_data_directory(&self, observer: &dyn Observer) -> Result<()> {
        if self.request.mode == RestoreMode::Fresh {
            claim::check_vacant(&self.dir, "choose an empty directory, or pass --delta to reuse what is there")?;
        } else if self.is_cluster() && self.dir.join("pg_wal").is_symlink() {
            let message = "pg_wal is a link, and becomes a directory; to keep WAL elsewhere, move it afterwards";
            observer.warn(Warning::new("LinkReplaced", message));
        }
        claim::check_writable(&self.dir)
    }

    /// Chooses and checks a directory for each tablespace that the replayed WAL creates. All tablespaces are known at
    /// this point, so a `--tablespace` that matches none is refused here.
    pub fn add_created_tablespaces(&mut self, created: &[Tablespace]) -> Result<()> {
        let all = [self.tablespaces_in_manifest(), created].concat();
        tablespaces::refuse_unused_mappings(&all, &self.request.tablespaces)?;
        for tablespace in created {
            let placed = tablespaces::place_one(tablespace, self.request, &self.dir)?;
            let is_in_the_way = |earlier: &PlacedTablespace| placed.overlaps(earlier) && !placed.succeeds(earlier);
            if self.tablespaces.iter().any(is_in_the_way) {
                return Err(placed.overlap_failure());
            }
            if let Err(failure) = self.add_tablespace(placed) {
                let location = &tablespace.location;
                let message = format!("the WAL to replay creates a tablespace in {location}: {}", failure.message);
                return Err(Failure { message, ..failure });
            }
        }
        Ok(())
    }

    /// Checks that the restore may write to the tablespace's directory, and makes it a part of the destination.
    fn add_tablespace(&mut self, tablespace: PlacedTablespace) -> Result<()> {
        let oid = tablespace.original.oid;
        let hint = format!("send this tablespace to an empty directory with --tablespace {oid}=NEW");
        let is_checked_already = self.tablespaces.iter().any(|other| other.dir == tablespace.dir);
        if !self.belongs_to_data_directory(&tablespace) && !is_checked_already {
            claim::check_vacant(&tablespace.dir, &hint)?;
        }
        claim::check_writable(&tablespace.dir).map_err(|failure| Failure { hint, ..failure })?;
        self.tablespaces.push(tablespace);
        Ok(())
    }

    /// Whether what the tablespace's directory holds goes with the data directory's contents, and so may be replaced
    /// along with them.
    fn belongs_to_data_directory(&self, tablespace: &PlacedTablespace) -> bool {
        if tablespace.dir.starts_with(&self.dir) {
            return true;
        }
        if self.request.mode == RestoreMode::Fresh {
            return false;
        }
        // A copy of a data directory still links to the original's tablespaces, so a link alone proves nothing.
        let is_own = self.is_place_intended(&tablespace.original) && self.already_links_to(tablespace);
        is_own || claim::has_marker(&tablespace.dir)
    }

    /// Whether the user has said where the tablespace goes, or is restoring over the backup's own source.
    fn is_place_intended(&self, tablespace: &Tablespace) -> bool {
        let is_mapped = self.request.tablespaces.iter().any(|mapping| mapping.new_location(tablespace).is_some());
        self.is_source_directory() || is_mapped || self.request.tablespaces_under.is_some()
    }

    fn already_links_to(&self, tablespace: &PlacedTablespace) -> bool {
        let Ok(linked) = self.dir.join(tablespace.link_path()).read_link() else { return false };
        linked == tablespace.link_target || linked.canonicalize().is_ok_and(|real| real == tablespace.dir)
    }

    /// Whether the data directory has the path that the backup was taken from.
    pub fn is_source_directory(&self) -> bool {
        self.dir == Path::new(&self.manifest.source_path)
    }

    /// Whether the real path `path` lies in the data directory or in a tablespace's.
    pub fn contains(&self, path: &Path) -> bool {
        path.starts_with(&self.dir) || self.tablespaces.iter().any(|tablespace| path.starts_with(&tablespace.dir))
    }

    /// The tablespaces that the backup holds.
    pub fn backup_tablespaces(&self) -> &[PlacedTablespace] {
        &self.tablespaces[..self.tablespaces_in_manifest().len()]
    }

    /// The tablespaces that the replayed WAL creates, in the order in which it does.
    pub fn created_tablespaces(&self) -> &[PlacedTablespace] {
        &self.tablespaces[self.tablespaces_in_manifest().len()..]
    }

    fn tablespaces_in_manifest(&self) -> &'a [Tablespace] {
        self.manifest.postgres.as_ref().map_or(&[], |postgres| &postgres.tablespaces)
    }

    /// Whether the backup is of a PostgreSQL cluster, and not of plain files.
    fn is_cluster(&self) -> bool {
        self.manifest.postgres.is_some()
    }

    /// Each directory once, though two tablespaces may share one.
    fn tablespace_dirs(&self) -> BTreeSet<&Path> {
        self.tablespaces.iter().map(|tablespace| tablespace.dir.as_path()).collect()
    }

    /// Claims every directory. From here on, PostgreSQL cannot start on the destination until it is released.
    pub fn claim(&self) -> Result<DestinationClaims> {
        let take_claim = match self.request.mode {
            RestoreMode::Fresh => DirectoryClaim::take,
            RestoreMode::Delta => DirectoryClaim::take_for_delta,
        };
        let mut claims = DestinationClaims { data_directory: take_claim(&self.dir)?, tablespaces: Vec::new() };
        for dir in self.tablespace_dirs() {
            claims.tablespaces.push(take_claim(dir)?);
        }
        if self.request.mode == RestoreMode::Delta && self.is_cluster() {
            claims.data_directory.disable_cluster()?;
        }
        Ok(claims)
    }

    /// A tree that changes nothing on disk.
    pub fn tree_for_dry_run(&self) -> DestinationTree {
        DestinationTree::new(&self.dir, &self.tablespaces, TreeMode::DryRun(self.request.mode))
    }

    /// A tree that makes directories and links. The destination must have been claimed.
    pub fn tree_for_writing(&self) -> DestinationTree {
        let mode = match self.request.mode {
            RestoreMode::Fresh => TreeMode::Fill,
            RestoreMode::Delta => TreeMode::Update(self.leftovers()),
        };
        DestinationTree::new(&self.dir, &self.tablespaces, mode)
    }

    /// The files that the restore itself is writing are not in the backup, but they are no leftovers.
    fn leftovers(&self) -> Leftovers {
        let mut own_files = vec![self.dir.join(MARKER)];
        if self.is_cluster() {
            own_files.push(self.dir.join(backup_manifest::NAME));
        }
        Leftovers::new(own_files, self.tablespace_dirs().into_iter().map(Path::to_owned).collect())
    }

    /// Finishes the directories and removes the markers. As the very last step, a cluster's `pg_control` appears at
    /// `control_path`.
    pub fn release(&self, claims: DestinationClaims, tree: &DestinationTree, control_path: &str) -> Result<()> {
        if !self.is_cluster() {
            // The top may be read-only once it has its mode, so the marker goes first.
            claims.data_directory.release()?;
            return tree.finish();
        }
        tree.finish()?;
        for claim in claims.tablespaces {
            claim.release()?;
        }
        let staged_control = tree.real_path(&RelPath::known(STAGED_CONTROL_PATH))?;
        let control = tree.real_path(&RelPath::known(control_path))?;
        claims.data_directory.release_as(&staged_control, &control)
    }
}
