//! Choosing one of wal-g's backups and the last record to replay on it, before any file is fetched.

use std::ops::ControlFlow::{Break, Continue};

use super::catalog::Backup;
use super::log::Log;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::history::History;
use crate::postgres::on_disk::wal_record::{Meaning, WalRecord};
use crate::recovery::plan::{RecoveryTarget, choose_timeline};
use crate::recovery::search::Stop;
use crate::reporting::error::{Failure, Reason, Result, damaged};

pub struct Wish<'a> {
    /// `None` for the end of the latest of the backups.
    pub target: Option<RecoveryTarget>,
    pub exclusive: bool,
    pub timeline: Option<&'a str>,
}

pub struct Recovery<'a> {
    pub backup: &'a Backup,
    pub history: History,
    pub stop: Stop,
}

/// The last record that starts before `limit`, among those between `backup`'s start and `end`.
fn last_before(log: &Log, history: &History, backup: &Backup, limit: Lsn, end: Lsn) -> Result<Stop> {
    // A record may span any number of segments.
    let mut margin = 1;
    loop {
        let (from, mut last) = (Lsn(limit.min(end).0.saturating_sub(margin)).max(backup.start()), None);
        let visit = |record: WalRecord| {
            last = (record.start < limit).then(|| Stop::after(&record)).or(last);
            if record.end >= limit { Break(()) } else { Continue(()) }
        };
        log.scan(history, from..end, visit, |_, _| Ok(()))?;
        match last {
            Some(stop) => return Ok(stop),
            None if from == backup.start() => return Err(damaged(format_args!("{} has no WAL", backup.name))),
            None => margin = (2 * margin).max(log.geometry.segment_bytes),
        }
    }
}

pub fn to_its_end<'a>(log: &Log, backup: &'a Backup) -> Result<Recovery<'a>> {
    let history = log.history_of(backup);
    let (end, _) = log.reach(&history, backup.start());
    if end < backup.end() {
        return Err(damaged(format_args!("{} needs the WAL at {end}, which the archive lacks", backup.name)));
    }
    let stop = last_before(log, &history, backup, backup.end().max(backup.start().plus(1)), end)?;
    Ok(Recovery { backup, history, stop })
}

/// `backups` are of one cluster, oldest first.
pub fn choose<'a>(log: &Log, backups: &'a [Backup], wish: &Wish) -> Result<Recovery<'a>> {
    let Some(target) = &wish.target else { return to_its_end(log, backups.last().expect("there is one")) };
    let lies_on = |history: &History, backup: &Backup| history.passes(&log.history_of(backup), backup.end());
    let history = choose_timeline(&log.listing, wish.timeline, |it| backups.iter().any(|backup| lies_on(it, backup)))?;
    let is_early_enough = |backup: &Backup| match target {
        RecoveryTarget::Time(time) => backup.finished_at <= *time,
        RecoveryTarget::Lsn(lsn) => backup.end() <= *lsn,
        _ => true,
    };
    let (mut searched_from, mut why) = (Lsn::MAX, "no backup had finished by then");
    for backup in backups.iter().rev().filter(|it| lies_on(history, it) && is_early_enough(it)) {
        let (end, has_gap) = log.reach(history, backup.start());
        if end < backup.end() {
            why = "the archive lacks the backup's own WAL";
            continue;
        }
        let stop = match target {
            RecoveryTarget::Latest if !has_gap => Some(last_before(log, history, backup, end, end)?),
            RecoveryTarget::Lsn(lsn) if *lsn <= end => {
                Some(last_before(log, history, backup, lsn.plus((!wish.exclusive).into()), end)?)
            }
            RecoveryTarget::Latest | RecoveryTarget::Lsn(_) => None,
            _ => search(log, history, backup.end()..end, searched_from, wish)?,
        };
        if let Some(stop) = stop {
            return Ok(Recovery { backup, history: history.leg_at(stop.last_record).0, stop });
        }
        if has_gap && !matches!(target, RecoveryTarget::Name(_) | RecoveryTarget::Xid(_)) {
            let hint = format!("to accept the loss of all after the gap, pass --target-lsn {end}");
            return Err(Failure::new(
                Reason::WalGap,
                format!("cannot recover to {target}: WAL is missing at {end}"),
                hint,
            ));
        }
        (searched_from, why) = (backup.end(), "the archive does not hold it, or any commit after it");
        if matches!(target, RecoveryTarget::Time(_) | RecoveryTarget::Lsn(_)) {
            break;
        }
    }
    let hint = "see `tiptoe list`; with no target, the latest point is taken";
    Err(Failure::new(Reason::TargetUnreachable, format!("cannot recover to {target}: {why}"), hint))
}

/// Looks for a time, a name or a transaction among the records in `range` that start before `limit`.
fn search(log: &Log, history: &History, range: std::ops::Range<Lsn>, limit: Lsn, wish: &Wish) -> Result<Option<Stop>> {
    let (mut found, start) = (None, range.start);
    let visit = |record: WalRecord| {
        let stops_before = match (&wish.target, &record.meaning) {
            _ if record.start < start => return Continue(()),
            _ if record.start >= limit => return Break(()),
            (Some(RecoveryTarget::Time(time)), Meaning::TransactionEnd { time: at, .. }) if at > time => true,
            (Some(RecoveryTarget::Name(wanted)), Meaning::RestorePoint { name }) if name == wanted => wish.exclusive,
            (Some(RecoveryTarget::Xid(wanted)), Meaning::TransactionEnd { xid, .. })
                if *xid == Some(*wanted as u32) =>
            {
                wish.exclusive
            }
            _ => return Continue(()),
        };
        found = Some(if stops_before { Stop::before(&record) } else { Stop::after(&record) });
        // Of several restore points with one name, the latest counts.
        if matches!(record.meaning, Meaning::RestorePoint { .. }) { Continue(()) } else { Break(()) }
    };
    log.scan(history, range, visit, |_, _| Ok(()))?;
    Ok(found)
}
