//! Turning a target into the last record to replay. Notes narrow the search, and the WAL itself decides.

use std::ops::Range;

use jiff::Timestamp;

use crate::error::{Result, damaged};
use crate::pipeline;
use crate::postgres::lsn::Lsn;
use crate::postgres::wal::{Geometry, Scanner};
use crate::postgres::wal_record::{Meaning, WalRecord};
use crate::repository::archive::piece::{BLOCK_BYTES, Notes};
use crate::repository::archive::route::{Route, Stretch};
use crate::repository::{REQUESTS_AT_ONCE, Repository};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stop {
    /// Its start. PostgreSQL cannot stop at a record's end, or at a time that no commit follows.
    pub last_record: Lsn,
    /// WAL from here on is not needed.
    pub end: Lsn,
}

impl Stop {
    pub fn after(record: &WalRecord) -> Self {
        Self { last_record: record.start, end: record.end }
    }

    pub fn before(record: &WalRecord) -> Self {
        Self { last_record: record.previous, end: record.start }
    }
}

pub struct Search<'a> {
    pub repository: &'a Repository,
    pub route: &'a Route<'a>,
    pub segment_bytes: u64,
    /// It starts with a segment, and is stored without a break.
    pub range: Range<Lsn>,
}

/// Cuts `range` where pieces are cut.
pub fn blocks(range: Range<Lsn>, segment_bytes: u64) -> impl Iterator<Item = Range<Lsn>> {
    let step = BLOCK_BYTES.min(segment_bytes);
    let starts = std::iter::successors(Some(range.start), move |start| Some(start.segment_start(step).plus(step)));
    starts
        .take_while(move |start| *start < range.end)
        .map(move |start| start..start.segment_start(step).plus(step).min(range.end))
}

impl Search<'_> {
    /// Shows `visit` the records that lie wholly between the start of the segment of `from` and `to`.
    fn scan(&self, from: Lsn, to: Lsn, mut visit: impl FnMut(WalRecord)) -> Result<()> {
        let (mut scanner, mut raw) = (None, Vec::new());
        let start = from.segment_start(self.segment_bytes).max(self.range.start);
        for block in blocks(start..Lsn(to.min(self.range.end).0 & !7), self.segment_bytes) {
            raw.resize(block.end.since(block.start) as usize, 0);
            self.route.read(self.repository, block.start, &mut raw)?;
            if scanner.is_none() {
                scanner = Geometry::of_segment(&raw).map(|(geometry, _)| Scanner::at_segment(geometry, start));
            }
            let fed = scanner.as_mut().map_or(Ok(()), |scanner| scanner.feed(&raw, &mut visit));
            fed.map_err(|cause| damaged(format_args!("in the archive, {cause}")))?;
        }
        Ok(())
    }

    /// The last whole record that starts at or before `limit`.
    pub fn last_record(&self, limit: Lsn) -> Result<Option<WalRecord>> {
        // A record may span any number of segments.
        let mut margin = 0;
        loop {
            let (from, to) =
                (Lsn(limit.min(self.range.end).0.saturating_sub(margin + 1)), limit.plus(margin + (1 << 16)));
            let (mut last, mut is_passed) = (None, to >= self.range.end);
            self.scan(from, to, |record| if record.start <= limit { last = Some(record) } else { is_passed = true })?;
            if is_passed && (last.is_some() || from <= self.range.start) {
                return Ok(last);
            }
            margin = (2 * margin).max(self.segment_bytes);
        }
    }

    /// Scans every record that touches `range`, however long. Returns those that pass `is_it`, and what was scanned.
    fn scan_around(
        &self,
        range: Range<Lsn>,
        is_it: impl Fn(&WalRecord) -> bool,
    ) -> Result<(Vec<WalRecord>, Range<Lsn>)> {
        let mut margin = 1 << 20;
        loop {
            let (from, to) = (Lsn(range.start.0.saturating_sub(margin)), range.end.plus(margin));
            let (mut found, mut seen) = (Vec::new(), Lsn::MAX..Lsn(0));
            self.scan(from, to, |record| {
                seen = seen.start.min(record.start)..record.end;
                found.extend(is_it(&record).then_some(record).filter(|_| found.len() < 1000));
            })?;
            if (seen.start <= range.start || from <= self.range.start)
                && (range.end <= seen.end || to >= self.range.end)
            {
                return Ok((found, seen));
            }
            margin *= 4;
        }
    }

    /// Scans around each of the `stretches` whose notes pass `may_hold`, until one yields records that pass `is_it`.
    fn find(
        &self,
        stretches: &[&Stretch],
        may_hold: impl Fn(&Notes) -> bool,
        is_it: impl Fn(&WalRecord) -> bool,
    ) -> Result<Vec<WalRecord>> {
        let mut scanned = Lsn(0)..Lsn(0);
        for batch in stretches.chunks(8 * REQUESTS_AT_ONCE) {
            for (stretch, notes) in
                batch.iter().zip(pipeline::map(batch, 2 * REQUESTS_AT_ONCE, |it| self.repository.notes(it.piece)))
            {
                let (notes, Range { start, end }) = (notes?, stretch.range.clone());
                if !(notes.is_unsure || may_hold(&notes)) || scanned.start <= start && end <= scanned.end {
                    continue;
                }
                let found;
                (found, scanned) = self.scan_around(start..end, &is_it)?;
                if !found.is_empty() {
                    return Ok(found);
                }
            }
        }
        Ok(Vec::new())
    }

    /// The first commit or abort from `start` on that is later than `time`.
    pub fn first_commit_after(&self, start: Lsn, time: Timestamp) -> Result<Option<WalRecord>> {
        let is_it = |it: &WalRecord| {
            it.start >= start && matches!(it.meaning, Meaning::TransactionEnd { time: at, .. } if at > time)
        };
        let stretches: Vec<_> = self.route.within(&(start..self.range.end)).iter().collect();
        Ok(self.find(&stretches, |notes| notes.latest_time() > Some(time), is_it)?.into_iter().next())
    }

    fn latest(&self, may_hold: impl Fn(&Notes) -> bool, is_it: impl Fn(&Meaning) -> bool) -> Result<Option<WalRecord>> {
        let stretches: Vec<_> = self.route.within(&self.range).iter().rev().collect();
        Ok(self.find(&stretches, may_hold, |record| is_it(&record.meaning))?.pop())
    }

    pub fn restore_point(&self, wanted: &str) -> Result<Option<WalRecord>> {
        let is_it = |meaning: &Meaning| matches!(meaning, Meaning::RestorePoint { name } if name == wanted);
        self.latest(|notes| notes.restore_points.iter().any(|name| name == wanted), is_it)
    }

    pub fn end_of_transaction(&self, wanted: u32) -> Result<Option<WalRecord>> {
        let is_it = |meaning: &Meaning| matches!(meaning, Meaning::TransactionEnd { xid, .. } if *xid == Some(wanted));
        self.latest(|notes| notes.xids.is_some_and(|(low, high)| (low..=high).contains(&wanted)), is_it)
    }
}
