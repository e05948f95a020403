//! Restoring where wal-g and tiptoe share a prefix: whose backups are tried first, and when the other's are tried next.
//!
//! "Own" means tiptoe's. Whichever tool has the later point is tried first. The other is tried only if the first cannot
//! reach the target, which is found out before anything is written. A bare restore gives only a backup's files.

use tiptoe_api::event::{RestoreSummary, Warning};

use super::coexistence::SharedPrefix;
use super::operations::recovery::plan_recovery;
use super::operations::restore::restore;
use super::repository::backup::WalgBackup;
use super::repository::wal_archive::WalgWalArchive;
use crate::recovery::request::RecoveryRequest;
use crate::reporting::error::{Failure, Reason, Result};
use crate::reporting::observer::Observer;
use crate::restore::request::RestoreRequest;

/// Whose backups a restore uses. The backups that a variant holds are wal-g's, oldest first.
pub(super) enum RestoreOrder {
    OwnOnly,
    /// Only the files of this backup are restored, with no WAL.
    WalgBare(WalgBackup),
    /// The user named this backup.
    WalgNamed(WalgBackup),
    WalgThenOwn(Vec<WalgBackup>),
    OwnThenWalg(Vec<WalgBackup>),
}

/// Restores what `wanted` asks for as `request` says, from wal-g's backups or, through `restore_own`, from tiptoe's.
pub fn restore_from_either(
    prefix: &SharedPrefix,
    wanted: &RecoveryRequest,
    request: &RestoreRequest,
    observer: &dyn Observer,
    restore_own: impl FnOnce() -> Result<RestoreSummary>,
) -> Result<RestoreSummary> {
    let from_own = || {
        warn_of_later_walg_wal(prefix, wanted, observer)?;
        restore_own()
    };
    let from_walg = |backups: &[WalgBackup]| {
        let wal_archive = WalgWalArchive::open(prefix.repository, backups)?;
        let recovery = plan_recovery(&wal_archive, backups, wanted)?;
        restore(&prefix.catalog, recovery.backup, Some(&recovery), request, observer)
    };
    match choose_restore_order(prefix, wanted)? {
        RestoreOrder::OwnOnly => from_own(),
        RestoreOrder::WalgBare(backup) => restore(&prefix.catalog, &backup, None, request, observer),
        RestoreOrder::WalgNamed(backup) => from_walg(&[backup]),
        RestoreOrder::WalgThenOwn(backups) => try_walg_then_own(prefix, || from_walg(&backups), from_own),
        RestoreOrder::OwnThenWalg(backups) => try_own_then_walg(wanted, from_own, || from_walg(&backups)),
    }
}

pub(super) fn choose_restore_order(prefix: &SharedPrefix, wanted: &RecoveryRequest) -> Result<RestoreOrder> {
    if !prefix.has_walg_backups() {
        return Ok(RestoreOrder::OwnOnly);
    }
    // As in wal-g, LATEST is the latest of whichever cluster.
    let wants_latest_files = wanted.bare && wanted.backup.is_none();
    if wants_latest_files
        && !prefix.has_own_backups()?
        && let Some(latest) = prefix.walg_backups_with_latest()?.pop()
    {
        return Ok(RestoreOrder::WalgBare(latest));
    }

    let selected = prefix.select_walg_backup(wanted.backup.as_ref())?;
    let wants_one_backup = wanted.bare || wanted.backup.is_some();
    if wants_one_backup {
        return Ok(match selected {
            Some(backup) if wanted.bare => RestoreOrder::WalgBare(backup),
            Some(backup) => RestoreOrder::WalgNamed(backup),
            None => RestoreOrder::OwnOnly,
        });
    }

    let is_latest_backup_walgs = selected.is_some();
    let backups = prefix.walg_backups_of_one_cluster()?;
    if backups.is_empty() {
        Ok(RestoreOrder::OwnOnly)
    } else if is_latest_backup_walgs || prefix.has_later_walg_wal()? {
        Ok(RestoreOrder::WalgThenOwn(backups))
    } else {
        Ok(RestoreOrder::OwnThenWalg(backups))
    }
}

/// A gap in wal-g's WAL is reported and not passed over, since tiptoe's backups would lead to an earlier point.
pub(super) fn try_walg_then_own<T>(
    prefix: &SharedPrefix,
    from_walg: impl FnOnce() -> Result<T>,
    from_own: impl FnOnce() -> Result<T>,
) -> Result<T> {
    match from_walg() {
        Err(failure) if failure.reason == Reason::TargetUnreachable && prefix.has_own_backups()? => from_own(),
        outcome => outcome,
    }
}

/// Only a target that the user named is looked for among wal-g's backups, since their latest point is an earlier one.
/// If neither tool reaches it, the failure is tiptoe's, whose hint names the points that can be reached.
pub(super) fn try_own_then_walg<T>(
    wanted: &RecoveryRequest,
    from_own: impl FnOnce() -> Result<T>,
    from_walg: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let own_failure = match from_own() {
        Err(failure) if is_out_of_reach(&failure) && wanted.target.is_some() => failure,
        outcome => return outcome,
    };
    match from_walg() {
        Err(failure) if is_out_of_reach(&failure) => Err(own_failure),
        outcome => outcome,
    }
}

/// These two failures come before anything is written, so another backup can still be tried.
fn is_out_of_reach(failure: &Failure) -> bool {
    matches!(failure.reason, Reason::TargetUnreachable | Reason::WalGap)
}

fn warn_of_later_walg_wal(prefix: &SharedPrefix, wanted: &RecoveryRequest, observer: &dyn Observer) -> Result<()> {
    if wanted.is_backup_alone() {
        return Ok(());
    }
    // A failure to read wal-g's archive must not hold up a restore that does not need it.
    if prefix.has_later_walg_wal().unwrap_or(false) && prefix.has_own_backups()? {
        let message = "wal-g has archived later WAL, which is not replayed on a backup of tiptoe's; for that, use \
                       backup-fetch and wal-fetch";
        observer.warn(Warning::new("WalgArchivesLater", message));
    }
    Ok(())
}
