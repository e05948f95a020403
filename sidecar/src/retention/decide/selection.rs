//! How the user chooses the backups that a prune deletes.

use super::rules::RetentionRules;
use crate::repository::format::names::BackupId;

pub enum PruneSelection {
    /// Every backup that none of these rules keeps, and the WAL that the others do not need.
    Rules(RetentionRules),
    /// This one backup, and no WAL.
    Backup(BackupId),
}

impl PruneSelection {
    pub fn rules(&self) -> Option<&RetentionRules> {
        match self {
            Self::Rules(rules) => Some(rules),
            Self::Backup(_) => None,
        }
    }

    /// Whether the user has asked for this very backup to be deleted.
    pub(super) fn names(&self, id: &BackupId) -> bool {
        matches!(self, Self::Backup(named) if named == id)
    }
}
