//! Restoring a backup into an empty directory.
//!
//! Every file and directory is synced, and `pg_control` appears only after that. So PostgreSQL
//! refuses to start on a restore that was cut short, and running it again starts over.

mod attributes;
mod claim;
mod cluster;
mod download;
mod fetches;
pub mod tablespaces;
mod tree;

use std::path::{Path, PathBuf};
use std::time::Instant;

use tiptoe_api::event::{RestoreSummary, Stage};

use self::claim::Claim;
use self::cluster::ClusterFiles;
use self::download::Downloader;
use self::fetches::{Fetch, Grouper};
use self::tablespaces::Mapping;
use self::tree::Tree;
use crate::error::Result;
use crate::observer::Observer;
use crate::pipeline::{self, Abort};
use crate::postgres::{control, recovery};
use crate::repository::path::RelPath;
use crate::repository::record::{Entry, Kind, Record};
use crate::repository::stored::StoredBackup;

const STAGED_CONTROL_PATH: &str = "global/pg_control.restoring";

pub struct Request {
    pub target: PathBuf,
    pub tablespaces: Vec<Mapping>,
    pub downloads: u32,
}

pub fn restore(backup: &StoredBackup, request: &Request, observer: &dyn Observer) -> Result<RestoreSummary> {
    let (started, manifest) = (Instant::now(), backup.manifest);
    let target = tablespaces::real(&request.target)?;
    let original = manifest.postgres.as_ref().map_or(&[][..], |postgres| &postgres.tablespaces);
    let tablespaces = tablespaces::place(original, &request.tablespaces, &target)?;
    let (claim, tablespace_claims) = claim_all(&target, &tablespaces)?;

    observer.total(manifest.indexes().map(|index| index.totals.bytes).fold(0, u64::saturating_add));
    observer.stage(Stage::Copying);
    let mut tree = Tree::new(&target, &tablespaces);
    let cluster = manifest.postgres.as_ref().map(|postgres| ClusterFiles::start(&target, manifest, postgres));
    let mut cluster = cluster.transpose()?;
    let (mut files, mut written_bytes, mut last_path) = (0, 0, None);
    pipeline::run(
        "download",
        &Abort::default(),
        (0..request.downloads).map(|_| Downloader::new(backup, observer)).collect(),
        |queue| plan_fetches(backup, &mut tree, |fetch| queue.submit(fetch)),
        |pieces| {
            for piece in pieces {
                cluster.as_mut().map(|cluster| cluster.add(&piece)).transpose()?;
                written_bytes += piece.bytes;
                files += u64::from(last_path.as_ref() != Some(&piece.entry.path));
                last_path = Some(piece.entry.path);
            }
            Ok(())
        },
    )?;

    observer.stage(Stage::Finishing);

    match cluster {
        Some(cluster) => {
            cluster.finish(&tree, observer)?;
            tree.finish()?;
            tablespace_claims.into_iter().try_for_each(Claim::release)?;
            let real = |path| tree.real_path(&RelPath::known(path));
            claim.release_as(&real(STAGED_CONTROL_PATH)?, &real(control::PATH)?)?;
        }
        // The top may be read-only once it has its mode, so the marker goes first.
        None => claim.release().and_then(|()| tree.finish())?,
    }
    let (id, cluster) = (manifest.id.to_string(), manifest.cluster.to_string());
    Ok(RestoreSummary { id, cluster, files, written_bytes, seconds: started.elapsed().as_secs_f64() })
}

/// Touches no directory until all have been found usable.
fn claim_all(target: &Path, tablespaces: &[(u32, PathBuf)]) -> Result<(Claim, Vec<Claim>)> {
    claim::check(target, "choose an empty directory")?;
    for (oid, dir) in tablespaces {
        // One inside the target holds nothing but what a dead restore left, which goes with the rest.
        if !dir.starts_with(target) {
            claim::check(dir, &format!("send this tablespace to an empty directory with --tablespace {oid}=NEW"))?;
        }
    }
    Ok((Claim::take(target)?, tablespaces.iter().map(|(_, dir)| Claim::take(dir)).collect::<Result<_>>()?))
}

/// Reads the indexes, makes the directories, and queues the files.
fn plan_fetches(backup: &StoredBackup, tree: &mut Tree, submit: impl FnMut(Fetch) -> Result<()>) -> Result<()> {
    let manifest = backup.manifest;
    let is_left_out = |entry: &Entry| {
        let named = |path: &&str| path.as_bytes() == entry.path.as_bytes();
        named(&claim::MARKER) || (manifest.postgres.is_some() && recovery::NOT_RESTORED.iter().any(named))
    };
    let mut grouper = Grouper::new(submit);
    for index in manifest.indexes() {
        let (mut records, mut skipping) = (backup.read_index(index)?, false);
        while let Some(record) = records.next_record()? {
            match record {
                Record::Frame(_) if skipping => {}
                Record::Frame(frame) => grouper.add_frame(frame)?,
                Record::Entry(entry) => {
                    grouper.end_file()?;
                    skipping = is_left_out(&entry);
                    match entry.kind {
                        _ if skipping => {}
                        Kind::File { .. }
                            if manifest.postgres.is_some() && entry.path.as_bytes() == control::PATH.as_bytes() =>
                        {
                            grouper.start_file(entry, tree.real_path(&RelPath::known(STAGED_CONTROL_PATH))?)?;
                        }
                        Kind::File { .. } => {
                            let path = tree.real_path(&entry.path)?;
                            grouper.start_file(entry, path)?;
                        }
                        _ => tree.add(&entry)?,
                    }
                }
            }
        }
    }
    grouper.finish()
}
