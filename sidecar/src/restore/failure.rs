//! Telling a restore that failed because its backup is damaged from one that failed for any other cause.
//!
//! Only the first may mark the backup as damaged. A backup is sound whatever has happened to the WAL archive, and a
//! mark would make later restores pass it over.

use crate::reporting::error::Failure;

pub type RestoreResult<T> = Result<T, RestoreFailure>;

/// Why a restore stopped, and whether the backup is to blame.
#[derive(Debug, PartialEq, Eq)]
pub enum RestoreFailure {
    /// One of the backup's own indexes or packs, which list its files and hold their contents, is wrong or gone.
    BackupDamaged(Failure),
    /// Anything else, such as damage in the WAL archive, a store that does not answer, or a full disk.
    Other(Failure),
}

impl RestoreFailure {
    /// Sorts a failure of work that read nothing from the repository but the backup's own indexes and packs.
    pub fn while_reading_backup(failure: Failure) -> Self {
        if failure.reason.is_damage() { Self::BackupDamaged(failure) } else { Self::Other(failure) }
    }

    pub fn into_failure(self) -> Failure {
        match self {
            Self::BackupDamaged(failure) | Self::Other(failure) => failure,
        }
    }
}

/// A failure does not count against the backup unless the code that met it says so.
impl From<Failure> for RestoreFailure {
    fn from(failure: Failure) -> Self {
        Self::Other(failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reporting::error::{Reason, damaged};

    #[test]
    fn only_damage_counts_against_the_backup_that_was_being_read() {
        for (reason, is_blamed) in [
            (Reason::RepositoryDamaged, true),
            (Reason::ObjectMissing, true),
            (Reason::BucketUnreachable, false),
            (Reason::WriteFailed, false),
        ] {
            let failure = RestoreFailure::while_reading_backup(Failure::new(reason, "a message", "a hint"));
            assert_eq!(matches!(failure, RestoreFailure::BackupDamaged(_)), is_blamed, "{reason:?}");
        }
    }

    #[test]
    fn damage_elsewhere_does_not_count_whatever_its_message_says() {
        let failure = damaged("/mnt/data/repository lacks the WAL at 0/3000000");
        assert_eq!(RestoreFailure::from(failure.clone()), RestoreFailure::Other(failure));
    }
}
