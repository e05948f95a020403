//! Turning a target into the last record to replay. Notes narrow the search, and the WAL itself decides.

use std::ops::Range;

use jiff::Timestamp;

use crate::concurrency::pipeline;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::{Geometry, Scanner};
use crate::postgres::on_disk::wal_record::{Meaning, WalRecord};
use crate::reporting::error::{Result, damaged};
use crate::repository::REQUESTS_AT_ONCE;
use crate::repository::archive::piece::{Notes, blocks};
use crate::repository::archive::reader::{Stretch, WalReader, again_if_merged};
use crate::repository::archive::route::Route;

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
    pub reader: WalReader<'a>,
    pub route: &'a Route,
    /// It starts with a segment, and is stored without a break.
    pub range: Range<Lsn>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Forwards,
    Backwards,
}

impl Search<'_> {
    /// Shows `visit` the records that lie wholly between the start of the segment of `from` and `to`.
    fn scan(&self, from: Lsn, to: Lsn, mut visit: impl FnMut(WalRecord)) -> Result<()> {
        let (mut scanner, mut raw) = (None, Vec::new());
        let start = from.segment_start(self.reader.segment_bytes).max(self.range.start);
        for block in blocks(start..Lsn(to.min(self.range.end).0 & !7), self.reader.segment_bytes) {
            raw.resize(block.end.since(block.start) as usize, 0);
            self.reader.read(block.start, &mut raw)?;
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
            margin = (2 * margin).max(self.reader.segment_bytes);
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

    /// Goes through the pieces of `range`, until the WAL around one whose notes pass `may_hold` yields records that
    /// pass `is_it`.
    fn find(
        &self,
        range: Range<Lsn>,
        direction: Direction,
        may_hold: impl Fn(&Notes) -> bool,
        is_it: impl Fn(&WalRecord) -> bool,
    ) -> Result<Vec<WalRecord>> {
        let mut parts = self.route.listable_parts(&range);
        if direction == Direction::Backwards {
            parts.reverse();
        }
        for part in parts {
            let found = again_if_merged(|| {
                let mut stretches = self.reader.stretches(&part)?;
                if direction == Direction::Backwards {
                    stretches.reverse();
                }
                self.find_among(&stretches, &may_hold, &is_it)
            })?;
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Ok(Vec::new())
    }

    fn find_among(
        &self,
        stretches: &[Stretch],
        may_hold: impl Fn(&Notes) -> bool,
        is_it: impl Fn(&WalRecord) -> bool,
    ) -> Result<Vec<WalRecord>> {
        let read_notes = |stretch: &Stretch| self.reader.archive.repository.notes(&stretch.piece);
        let mut scanned = Lsn(0)..Lsn(0);
        for batch in stretches.chunks(8 * REQUESTS_AT_ONCE) {
            for (stretch, notes) in batch.iter().zip(pipeline::map(batch, 2 * REQUESTS_AT_ONCE, read_notes)) {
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
        let may_hold = |notes: &Notes| notes.latest_time() > Some(time);
        Ok(self.find(start..self.range.end, Direction::Forwards, may_hold, is_it)?.into_iter().next())
    }

    fn latest(&self, may_hold: impl Fn(&Notes) -> bool, is_it: impl Fn(&Meaning) -> bool) -> Result<Option<WalRecord>> {
        Ok(self.find(self.range.clone(), Direction::Backwards, may_hold, |record| is_it(&record.meaning))?.pop())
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
