//! A file set: one tree of files, as a manifest names it.
//!
//! A file set has *layers*, each of which is an index of files and pages. A full backup has one layer, and each
//! incremental adds one with the pages that changed. The indexes and pages are stored in *runs*, each of which is the
//! objects of one attempt at a backup.

use serde::{Deserialize, Serialize};
use tiptoe_api::plan::MAX_CHAIN_BACKUPS;

use crate::repository::format::index::{FileTotals, IndexRef};
use crate::repository::format::names::RunId;
use crate::repository::format::run::RunRef;

/// The most files, directories and links that one backup may have.
///
/// Unit tests get a far lower limit, so that one of them can create enough real files to be refused.
pub const MAX_ENTRIES: u64 = if cfg!(test) { 2_000 } else { 20_000_000 };

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileSet {
    /// All the runs that hold its indexes and pages. An incremental's list starts with its parent's.
    pub runs: Vec<RunRef>,
    /// The oldest layer comes first.
    pub layers: Vec<IndexRef>,
}

/// Identifies a layer. It is the same in every backup that has that layer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct LayerId<'a> {
    /// This is `None` only in a damaged manifest.
    run: Option<&'a RunId>,
    root_number: u32,
}

impl FileSet {
    /// Returns the totals of the whole tree, which are the newest layer's, since that lists every file.
    pub fn totals(&self) -> FileTotals {
        self.layers.last().map(|layer| layer.totals).unwrap_or_default()
    }

    pub fn layer_id(&self, layer: &IndexRef) -> LayerId<'_> {
        let run = self.runs.get(usize::from(layer.run));
        LayerId { run: run.map(|run| &run.id), root_number: layer.root.number }
    }

    /// Whether it has a run, and as many layers and files as a backup can have.
    pub(super) fn is_sound(&self) -> bool {
        let layer_count = self.layers.len() as u64;
        !self.runs.is_empty() && (1..=MAX_CHAIN_BACKUPS).contains(&layer_count) && self.totals().files <= MAX_ENTRIES
    }
}
