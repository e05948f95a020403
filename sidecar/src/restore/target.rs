//! The directories of one restore: checking all of them, then claiming them, and letting go at the end.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use tiptoe_api::event::Warning;

use super::claim::{self, Claim, MARKER, STAGED_CONTROL_PATH};
use super::leftovers::Leftovers;
use super::tree::{Treatment, Tree};
use super::{Request, space, tablespaces};
use crate::error::Result;
use crate::observer::Observer;
use crate::postgres::{backup_manifest, control};
use crate::repository::manifest::Manifest;
use crate::repository::path::RelPath;

pub struct Target {
    pub dir: PathBuf,
    pub tablespaces: Vec<(u32, PathBuf)>,
    /// What each tablespace's link is to say.
    links: HashMap<u32, PathBuf>,
    delta: bool,
    is_cluster: bool,
}

impl Target {
    /// Changes nothing.
    pub fn check(manifest: &Manifest, request: &Request, total_bytes: u64, observer: &dyn Observer) -> Result<Self> {
        let (dir, postgres) = (tablespaces::real(&request.target)?, manifest.postgres.as_ref());
        let tablespaces = tablespaces::place(
            postgres.map_or(&[], |it| &it.tablespaces),
            &request.tablespaces,
            request.tablespaces_under.as_deref(),
            &dir,
        )?;
        let originals = postgres.iter().flat_map(|it| &it.tablespaces).map(|it| PathBuf::from(&it.location));
        let links = originals
            .zip(&tablespaces)
            .map(|(original, (oid, dir))| (*oid, if request.keep_tablespace_links { original } else { dir.clone() }))
            .collect();
        let target = Self { dir, tablespaces, links, delta: request.delta, is_cluster: postgres.is_some() };
        if target.delta {
            if target.is_cluster && target.dir.join("pg_wal").is_symlink() {
                let message = "pg_wal is a link, and becomes a directory; to keep WAL elsewhere, move it afterwards";
                observer.warn(Warning::new("LinkReplaced", message));
            }
        } else {
            claim::check(&target.dir, "choose an empty directory, or pass --delta to reuse what is there")?;
        }
        // A copy of a data directory still links to the original's tablespaces.
        let is_meant = |oid: u32| {
            let original = postgres.iter().flat_map(|it| &it.tablespaces).find(|it| it.oid == oid);
            target.dir == Path::new(&manifest.source_path)
                || original.is_some_and(|it| request.tablespaces.iter().any(|m| m.new_location(it).is_some()))
        };
        for (oid, dir) in target.tablespaces.iter().filter(|(oid, dir)| !target.owns(*oid, dir, is_meant(*oid))) {
            claim::check(dir, &format!("send this tablespace to an empty directory with --tablespace {oid}=NEW"))?;
        }
        if request.check_space {
            let bytes_of = |oid: u32| postgres?.tablespace_bytes.iter().find(|it| it.0 == oid).map(|it| it.1);
            let mut needs: Vec<_> = target.tablespaces.iter().map(|it| (&*it.1, bytes_of(it.0).unwrap_or(0))).collect();
            needs.insert(0, (&target.dir, needs.iter().fold(total_bytes, |left, need| left.saturating_sub(need.1))));
            space::check(&needs)?;
        }
        Ok(target)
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
        let locations = || self.tablespaces.iter().map(|(_, dir)| dir.clone());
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
