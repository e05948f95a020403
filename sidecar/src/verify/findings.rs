//! How deeply to verify, what verifying finds, and the failure that this amounts to.

use tiptoe_api::wal::Window;

use crate::reporting::error::{Failure, Reason, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VerifyDepth {
    /// Read only indexes and listings, and check that every object that they need is there.
    Quick,
    /// Also fetch, decode and check all the data.
    Deep,
}

/// What was found in one backup.
pub struct BackupFinding {
    /// The backup's ID, or its name if wal-g took it.
    pub id: String,
    /// The first few things that would stop a restore, for people.
    pub problems: Vec<String>,
}

impl BackupFinding {
    pub fn is_sound(&self) -> bool {
        self.problems.is_empty()
    }
}

/// What was found in one cluster's WAL archive.
#[derive(Default)]
pub struct ArchiveFindings {
    /// The recovery windows, which are the spans of time that the cluster can be restored to.
    pub windows: Vec<Window>,
    /// The damage, for people. A gap that the WAL's shipper recorded is no damage, and shows in the windows alone.
    pub problems: Vec<String>,
}

/// Fails if anything is damaged. Damaged backups are reported rather than damaged WAL, where there are both.
pub fn fail_on_damage(backups: &[BackupFinding], archives: &[ArchiveFindings]) -> Result<()> {
    let damaged_backups: Vec<&BackupFinding> = backups.iter().filter(|backup| !backup.is_sound()).collect();
    if let Some(first) = damaged_backups.first() {
        let ids: Vec<&str> = damaged_backups.iter().map(|backup| backup.id.as_str()).collect();
        let message = format!("these backups would not restore: {}; {}", ids.join(", "), first.problems[0]);
        return Err(Failure::new(Reason::RepositoryDamaged, message, "back up now; it will not build on the damage"));
    }
    if let Some(problem) = archives.iter().find_map(|archive| archive.problems.first()) {
        let message = format!("the WAL archive is damaged: {problem}");
        let hint = "back up now, so that later moments can be restored";
        return Err(Failure::new(Reason::RepositoryDamaged, message, hint));
    }
    Ok(())
}
