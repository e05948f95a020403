//! Whether the backups that are stored will last as the policy's retention says, going by its last backup's warnings.

use tiptoe_crds::backup::{BackupStatus, Warning};

/// This condition is present only while it is true.
pub const AT_RISK: &str = "RetentionAtRisk";
/// The gravest comes first.
const REASONS: [&str; 4] = ["BucketExpiresBackups", "KeyLost", "ManifestUnreadable", "PruneFailed"];

pub fn risk(backup: &BackupStatus) -> Option<&Warning> {
    REASONS.iter().find_map(|reason| backup.warnings.iter().find(|warning| warning.reason == *reason))
}
