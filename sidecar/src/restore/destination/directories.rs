//! The directories of one restore: checking all of them, then claiming them, and letting go at the end.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use tiptoe_api::event::Warning;
use tiptoe_api::size;

use super::claim::{self, Claim, MARKER, STAGED_CONTROL_PATH};
use super::leftovers::Leftovers;
use super::tree::{Treatment, Tree};
use super::{space, tablespaces};
use crate::archiving::fetch::SEGMENTS_DURING_RECOVERY;
use crate::postgres::on_disk::{backup_manifest, control};
use crate::reporting::error::{Failure, Result, invalid_settings};
use crate::reporting::observer::Observer;
use crate::repository::format::manifest::{Manifest, Tablespace};
use crate::repository::format::path::RelPath;
use crate::restore::Request;
use crate::restore::startup::staging::CreatedTablespace;

pub struct Target {
    pub dir: PathBuf,
    /// The backup's, and then those that the replayed WAL creates.
    pub tablespaces: Vec<(u32, PathBuf)>,
    /// What each tablespace's link is to say.
    pub links: HashMap<u32, PathBuf>,
    delta: bool,
    is_cluster: bool,
}

fn tablespaces_of(manifest: &Manifest) -> &[Tablespace] {
    manifest.postgres.as_ref().map_or(&[], |postgres| &postgres.tablespaces)
}

impl Target {
    /// Changes nothing.
    pub fn check(manifest: &Manifest, request: &Request, observer: &dyn Observer) -> Result<Self> {
        let mut target = Self {
            dir: tablespaces::real(&request.target)?,
            tablespaces: Vec::new(),
            links: HashMap::new(),
            delta: request.delta,
            is_cluster: manifest.postgres.is_some(),
        };
        let own = tablespaces_of(manifest);
        let placed = tablespaces::place(own, &request.tablespaces, request.tablespaces_under.as_deref(), &target.dir)?;
        if !target.delta {
            claim::check(&target.dir, "choose an empty directory, or pass --delta to reuse what is there")?;
        } else if target.is_cluster && target.dir.join("pg_wal").is_symlink() {
            let message = "pg_wal is a link, and becomes a directory; to keep WAL elsewhere, move it afterwards";
            observer.warn(Warning::new("LinkReplaced", message));
        }
        claim::check_writable(&target.dir)?;
        for (tablespace, (_, dir)) in own.iter().zip(placed) {
            target.add_tablespace(manifest, request, tablespace, dir)?;
        }
        Ok(target)
    }

    /// Changes nothing.
    pub fn add_created_tablespaces(
        &mut self,
        manifest: &Manifest,
        request: &Request,
        created: &[CreatedTablespace],
    ) -> Result<()> {
        let created: Vec<_> =
            created.iter().map(|it| Tablespace { oid: it.oid, location: it.location.clone() }).collect();
        tablespaces::refuse_unused_mappings(&[tablespaces_of(manifest), &created].concat(), &request.tablespaces)?;
        let mut locations: Vec<_> = tablespaces_of(manifest).iter().map(|it| &it.location).collect();
        for tablespace in &created {
            let under = request.tablespaces_under.as_deref();
            let (oid, dir) =
                tablespaces::place(std::slice::from_ref(tablespace), &request.tablespaces, under, &self.dir)?.remove(0);
            // A tablespace can take the location only of one that has been dropped, so those two may share a directory.
            let overlaps = |((_, other), location): (&(u32, PathBuf), &&String)| {
                (other.starts_with(&dir) || dir.starts_with(other))
                    && (*other != dir || **location != tablespace.location)
            };
            if self.tablespaces.iter().zip(&locations).any(overlaps) {
                let message = format!("tablespace {oid} cannot go to {}: that overlaps another", dir.display());
                return Err(invalid_settings(message, "give each tablespace a directory of its own with --tablespace"));
            }
            self.add_tablespace(manifest, request, tablespace, dir).map_err(|failure| {
                let message =
                    format!("the WAL to replay creates a tablespace in {}: {}", tablespace.location, failure.message);
                Failure { message, ..failure }
            })?;
            locations.push(&tablespace.location);
        }
        Ok(())
    }

    fn add_tablespace(
        &mut self,
        manifest: &Manifest,
        request: &Request,
        tablespace: &Tablespace,
        dir: PathBuf,
    ) -> Result<()> {
        let oid = tablespace.oid;
        let link = if request.keep_tablespace_links { PathBuf::from(&tablespace.location) } else { dir.clone() };
        self.links.insert(oid, link);
        // A copy of a data directory still links to the original's tablespaces.
        let is_meant = self.dir == Path::new(&manifest.source_path)
            || request.tablespaces.iter().any(|mapping| mapping.new_location(tablespace).is_some())
            || request.tablespaces_under.is_some();
        let hint = format!("send this tablespace to an empty directory with --tablespace {oid}=NEW");
        if !self.owns(oid, &dir, is_meant) && self.tablespaces.iter().all(|(_, other)| *other != dir) {
            claim::check(&dir, &hint)?;
        }
        claim::check_writable(&dir).map_err(|failure| Failure { hint, ..failure })?;
        self.tablespaces.push((oid, dir));
        Ok(())
    }

    /// `wal_bytes` is the archived WAL to replay, of which only a few segments take room unless it `is_staged`.
    pub fn check_space(&self, manifest: &Manifest, backup_bytes: u64, wal_bytes: u64, is_staged: bool) -> Result<()> {
        let bytes_of = |oid: u32| {
            let sizes = manifest.postgres.iter().flat_map(|postgres| &postgres.tablespace_bytes);
            sizes.filter(|(other, _)| *other == oid).map(|(_, bytes)| *bytes).next().unwrap_or(0)
        };
        let check_with = |wal_bytes: u64| {
            let mut needs: Vec<_> = self.tablespaces.iter().map(|(oid, dir)| (&**dir, bytes_of(*oid))).collect();
            let own_bytes = needs.iter().fold(backup_bytes, |left, (_, bytes)| left.saturating_sub(*bytes));
            needs.insert(0, (&self.dir, own_bytes.saturating_add(wal_bytes)));
            space::check(&needs)
        };
        let fetched_bytes = wal_bytes.min(SEGMENTS_DURING_RECOVERY * manifest.wal_segment_bytes());
        if !is_staged || wal_bytes == 0 {
            return check_with(fetched_bytes);
        }
        check_with(wal_bytes).map_err(|failure| {
            let message = format!("{}; {} of that is the WAL to replay", failure.message, size::format(wal_bytes));
            let hint = match check_with(fetched_bytes) {
                Ok(()) => format!("pass --fetch-wal to have recovery fetch the WAL as it goes; or {}", failure.hint),
                Err(_) => failure.hint,
            };
            Failure::new(failure.reason, message, hint)
        })
    }

    /// Whether what a tablespace's directory holds goes with the data directory's contents.
    fn owns(&self, oid: u32, dir: &Path, is_meant: bool) -> bool {
        let is_linked = || {
            self.dir
                .join(format!("pg_tblspc/{oid}"))
                .read_link()
                .is_ok_and(|linked| linked == self.links[&oid] || linked.canonicalize().is_ok_and(|it| it == dir))
        };
        dir.starts_with(&self.dir) || self.delta && (is_meant && is_linked() || dir.join(MARKER).exists())
    }

    pub fn tree(&self, treatment: Treatment) -> Tree {
        let tablespaces = self.tablespaces.iter().map(|(oid, dir)| (*oid, self.links[oid].clone(), dir.clone()));
        Tree::new(&self.dir, tablespaces, treatment)
    }

    /// The data directory's claim comes first.
    pub fn claim(&self) -> Result<(Vec<Claim>, Tree)> {
        let distinct: BTreeSet<_> = self.tablespaces.iter().map(|(_, dir)| dir).collect();
        let locations = || distinct.iter().map(|dir| dir.to_path_buf());
        let take = |dir: PathBuf| if self.delta { Claim::take_for_delta(&dir) } else { Claim::take(&dir) };
        let claims: Vec<_> = [self.dir.clone()].into_iter().chain(locations()).map(take).collect::<Result<_>>()?;
        let mut kept = vec![self.dir.join(MARKER)];
        if self.delta && self.is_cluster {
            claims[0].disable_cluster()?;
            kept.push(self.dir.join(backup_manifest::NAME));
        }
        let treatment =
            if self.delta { Treatment::Update(Leftovers::new(kept, locations().collect())) } else { Treatment::Fill };
        Ok((claims, self.tree(treatment)))
    }

    pub fn release(&self, mut claims: Vec<Claim>, tree: &Tree) -> Result<()> {
        let own = claims.remove(0);
        if !self.is_cluster {
            // The top may be read-only once it has its mode, so the marker goes first.
            return own.release().and_then(|()| tree.finish());
        }
        tree.finish()?;
        claims.into_iter().try_for_each(Claim::release)?;
        let real = |path| tree.real_path(&RelPath::known(path));
        own.release_as(&real(STAGED_CONTROL_PATH)?, &real(control::PATH)?)
    }
}
