//! What a prune is asked to do, and what it reports.

use tiptoe_api::event::{PruneSummary, Warning};

use super::decide::backups::BackupVerdict;
use super::decide::selection::PruneSelection;
use crate::repository::format::names::ClusterId;

#[derive(Clone, Copy)]
pub struct PruneRequest<'a> {
    /// The cluster to prune, or `None` for all. A prune by rules also covers the clusters that this one has replaced,
    /// as by `pg_upgrade`.
    pub cluster: Option<&'a ClusterId>,
    pub selection: &'a PruneSelection,
    pub mode: PruneMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PruneMode {
    Delete,
    /// The prune writes nothing, and reports what it would delete.
    DryRun,
}

pub struct PruneOutcome {
    /// Whether each backup that was judged stays, and why.
    pub verdicts: Vec<BackupVerdict>,
    pub summary: PruneSummary,
    pub warnings: Vec<Warning>,
}
