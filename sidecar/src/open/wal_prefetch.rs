//! Fetching the pages that recovery will read, in parallel and ahead of it.
//!
//! Replay is one process, and would wait for each page in turn. It need not read a page whose first record holds an
//! image of it, which is nearly every page while `full_page_writes` is on. It also reads the maps of visibility and of
//! free space of each table that it changes, which no record names.

use std::collections::HashMap;
use std::sync::Arc;

use super::pages::directory::LazyDirectory;
use super::pages::page_set::{PAGE, PageSet};
use super::prepare::path_in_scratch;
use super::staged_wal::StagedWal;
use crate::postgres::on_disk::control::{self, ControlFile};
use crate::postgres::on_disk::files::tablespace_version_dir;
use crate::postgres::on_disk::relation::Relation;
use crate::postgres::on_disk::wal::body::PageReference;
use crate::recovery::plan::Recovery;
use crate::repository::format::manifest::Manifest;

/// Starts a thread that reads the WAL of a directory that has just been restored, and asks for what replaying it needs.
pub fn start(directory: &Arc<LazyDirectory>, recovery: &Recovery) {
    let control = directory.read_whole(control::PATH.as_ref()).ok().and_then(ControlFile::parse);
    let (Some(cluster), Some(control)) = (&recovery.manifest.postgres, control) else { return };
    let Some(wal) = StagedWal::of(recovery, directory.scratch.path.join("pg_wal"), control.geometry()) else { return };
    let version_dir = tablespace_version_dir(cluster.major_version, control.catalog_version);
    let mut prefetcher = WalPrefetcher {
        directory: directory.clone(),
        manifest: recovery.manifest.clone(),
        version_dir,
        block_bytes: control.block_bytes as u64,
        blocks_per_file: control.blocks_per_segment.max(1).into(),
        seen: HashMap::new(),
    };
    std::thread::spawn(move || {
        // This fails if recovery has overtaken it and removed a segment, and is then of no more use.
        wal.for_each_record(|_, record| {
            for page in record.body().into_iter().flat_map(|body| body.pages) {
                prefetcher.notice(page);
            }
        })
    });
}

struct WalPrefetcher {
    directory: Arc<LazyDirectory>,
    manifest: Manifest,
    /// The name of the cluster's directory inside a tablespace.
    version_dir: String,
    block_bytes: u64,
    blocks_per_file: u64,
    /// The pages that have had a record, for each relation and for each of its files by number.
    seen: HashMap<Relation, HashMap<u64, PageSet>>,
}

impl WalPrefetcher {
    fn notice(&mut self, reference: PageReference) {
        let PageReference { relation, is_main_fork, block, is_replaced } = reference;
        if !self.seen.contains_key(&relation) {
            self.prefetch(relation, "_vm", 0..u64::MAX);
            self.prefetch(relation, "_fsm", 0..u64::MAX);
        }
        let files = self.seen.entry(relation).or_default();
        if !is_main_fork {
            return;
        }
        let file_number = u64::from(block) / self.blocks_per_file;
        let offset = u64::from(block) % self.blocks_per_file * self.block_bytes;
        let pages = offset / PAGE..(offset + self.block_bytes).div_ceil(PAGE);
        let seen = files.entry(file_number).or_insert_with(|| PageSet::empty(self.blocks_per_file * self.block_bytes));
        let is_first_record = seen.insert(pages.clone());
        if is_first_record && !is_replaced {
            let suffix = if file_number == 0 { String::new() } else { format!(".{file_number}") };
            self.prefetch(relation, &suffix, pages);
        }
    }

    /// Asks for pages of the relation's file whose name ends in `suffix`.
    fn prefetch(&self, relation: Relation, suffix: &str, pages: std::ops::Range<u64>) {
        let path = relation.path(&self.version_dir) + suffix;
        self.directory.prefetch(&path_in_scratch(&self.manifest, path.as_bytes()), pages);
    }
}
