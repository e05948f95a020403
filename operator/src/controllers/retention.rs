//! Whether the stored backups will last as the policy's retention says, going by a backup's warnings.

use tiptoe_crds::backup::{BackupStatus, Warning};

use crate::reporting::reason::StatusReason;

/// The gravest comes first.
const RISKS: [StatusReason; 4] = [
    StatusReason::BucketExpiresBackups,
    StatusReason::KeyLost,
    StatusReason::ManifestUnreadable,
    StatusReason::PruneFailed,
];

/// The gravest of the backup's warnings that put retention at risk.
pub fn gravest_risk(backup: &BackupStatus) -> Option<&Warning> {
    RISKS.iter().find_map(|risk| find_warning(backup, risk))
}

fn find_warning<'a>(backup: &'a BackupStatus, reason: &StatusReason) -> Option<&'a Warning> {
    backup.warnings.iter().find(|warning| reason.is_written_as(&warning.reason))
}
