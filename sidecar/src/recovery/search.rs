//! Finding a record in tiptoe's WAL archive, while downloading as little of it as possible.
//!
//! A route is the WAL that the archive holds along one timeline's history. It is stored in pieces, one object each,
//! and a stretch is the part of a piece that lies on the route. Each piece has notes that sum up its records. The notes
//! only narrow the search, and the WAL itself decides.

use std::ops::Range;

use super::query::RecordQuery;
use crate::concurrency::pipeline;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::geometry::{MIN_SEGMENT_BYTES, SegmentHeader};
use crate::postgres::on_disk::wal::record::WalRecord;
use crate::postgres::on_disk::wal::scanner::WalScanner;
use crate::reporting::error::{Result, damaged};
use crate::repository::archive::piece::split_into_blocks;
use crate::repository::archive::reader::{PieceOnRoute, WalReader, retry_if_merged};
use crate::repository::archive::route::Route;
use crate::repository::{REQUESTS_AT_ONCE, Repository};

/// Records start at multiples of this.
const RECORD_ALIGNMENT_BYTES: u64 = 8;
/// This much WAL after a position is read at first, to see the record that follows it.
const LOOK_AHEAD_BYTES: u64 = 64 << 10;
/// This much WAL on either side of a stretch is read at first, to see the records that its ends cut.
const STRETCH_MARGIN_BYTES: u64 = MIN_SEGMENT_BYTES;
const NOTES_AT_ONCE: usize = 2 * REQUESTS_AT_ONCE;
/// The notes of this many pieces are fetched before any of them is looked at.
const NOTES_PER_BATCH: usize = 8 * REQUESTS_AT_ONCE;

/// A search in one unbroken part of a route.
pub struct RouteSearch<'a> {
    reader: WalReader<'a>,
    route: &'a Route,
    /// The WAL to search. It starts with a segment, and is stored without a break.
    range: Range<Lsn>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SearchDirection {
    Forwards,
    Backwards,
}

/// Which record a search is for.
#[derive(Clone, Copy)]
struct WantedRecord<'a> {
    query: RecordQuery<'a>,
    /// A record that starts before this does not count.
    earliest_start: Lsn,
    /// Of several that match, the one that a search in this direction meets first is wanted.
    direction: SearchDirection,
}

/// What one scan of the WAL has found.
struct ScannedRecords {
    nearest_match: Option<WalRecord>,
    /// From the start of the first whole record that was seen to the end of the last.
    range: Range<Lsn>,
}

impl<'a> RouteSearch<'a> {
    /// Covers the WAL from `start`, which is the start of a segment, up to the first break.
    pub fn starting_at(repository: &'a Repository, route: &'a Route, segment_bytes: u64, start: Lsn) -> Self {
        Self { reader: route.reader(repository, segment_bytes), route, range: start..route.reach(start) }
    }

    /// Returns the last whole record that starts at or before `limit`.
    pub fn last_record(&self, limit: Lsn) -> Result<Option<WalRecord>> {
        // A record may span any number of segments, so the scan widens until its answer is certain.
        let mut margin_bytes = 0;
        loop {
            let from = Lsn(limit.min(self.range.end).0.saturating_sub(margin_bytes + 1));
            let to = limit.plus(margin_bytes + LOOK_AHEAD_BYTES);
            let mut last = None;
            let mut has_seen_later_record = false;
            self.scan(from..to, |record| {
                if record.start <= limit {
                    last = Some(record);
                } else {
                    has_seen_later_record = true;
                }
            })?;
            let went_far_enough = has_seen_later_record || to >= self.range.end;
            let began_early_enough = last.is_some() || from <= self.range.start;
            if went_far_enough && began_early_enough {
                return Ok(last);
            }
            margin_bytes = (2 * margin_bytes).max(self.reader.segment_bytes);
        }
    }

    /// Returns the first record that matches `query` and starts at or after `start`.
    pub fn find_first(&self, start: Lsn, query: RecordQuery) -> Result<Option<WalRecord>> {
        self.find(WantedRecord { query, earliest_start: start, direction: SearchDirection::Forwards })
    }

    /// Returns the last record that matches `query`.
    pub fn find_last(&self, query: RecordQuery) -> Result<Option<WalRecord>> {
        self.find(WantedRecord { query, earliest_start: self.range.start, direction: SearchDirection::Backwards })
    }

    fn find(&self, wanted: WantedRecord) -> Result<Option<WalRecord>> {
        // A route may have millions of pieces, so they are listed one part at a time.
        let mut parts = self.route.listable_parts(&(wanted.earliest_start..self.range.end));
        if wanted.direction == SearchDirection::Backwards {
            parts.reverse();
        }
        for part in parts {
            let found = retry_if_merged(|| {
                let stretches = self.list_stretches(&part, wanted.direction)?;
                self.find_among(&stretches, wanted)
            })?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    fn list_stretches(&self, part: &Range<Lsn>, direction: SearchDirection) -> Result<Vec<PieceOnRoute>> {
        let mut stretches = self.reader.list_pieces(part)?;
        if direction == SearchDirection::Backwards {
            stretches.reverse();
        }
        Ok(stretches)
    }

    /// Scans the WAL around each stretch that its notes do not rule out, until that yields a match.
    fn find_among(&self, stretches: &[PieceOnRoute], wanted: WantedRecord) -> Result<Option<WalRecord>> {
        let repository = self.reader.archive.repository;
        let mut last_scanned = Lsn(0)..Lsn(0);
        for batch in stretches.chunks(NOTES_PER_BATCH) {
            let all_notes = pipeline::map(batch, NOTES_AT_ONCE, |stretch| repository.read_piece_notes(&stretch.piece));
            for (stretch, notes) in batch.iter().zip(all_notes) {
                let is_ruled_out = !wanted.query.may_match_in(&notes?);
                let is_scanned = last_scanned.start <= stretch.range.start && stretch.range.end <= last_scanned.end;
                if is_ruled_out || is_scanned {
                    continue;
                }
                let scanned = self.scan_around(&stretch.range, wanted)?;
                if scanned.nearest_match.is_some() {
                    return Ok(scanned.nearest_match);
                }
                last_scanned = scanned.range;
            }
        }
        Ok(None)
    }

    /// Scans every record that touches `range`, however long it is.
    fn scan_around(&self, range: &Range<Lsn>, wanted: WantedRecord) -> Result<ScannedRecords> {
        let mut margin_bytes = STRETCH_MARGIN_BYTES;
        loop {
            let from = Lsn(range.start.0.saturating_sub(margin_bytes));
            let to = range.end.plus(margin_bytes);
            let scanned = self.scan_for(from..to, wanted)?;
            let began_early_enough = scanned.range.start <= range.start || from <= self.range.start;
            let went_far_enough = range.end <= scanned.range.end || to >= self.range.end;
            if began_early_enough && went_far_enough {
                return Ok(scanned);
            }
            margin_bytes *= 4;
        }
    }

    fn scan_for(&self, range: Range<Lsn>, wanted: WantedRecord) -> Result<ScannedRecords> {
        let mut scanned = ScannedRecords { nearest_match: None, range: Lsn::MAX..Lsn(0) };
        self.scan(range, |record| {
            scanned.range = scanned.range.start.min(record.start)..record.end;
            let is_match = record.start >= wanted.earliest_start && wanted.query.matches(&record);
            let is_nearer = scanned.nearest_match.is_none() || wanted.direction == SearchDirection::Backwards;
            if is_match && is_nearer {
                scanned.nearest_match = Some(record);
            }
        })?;
        Ok(scanned)
    }

    /// Shows `visit` the records that lie wholly between the start of the segment of `range.start` and `range.end`.
    fn scan(&self, range: Range<Lsn>, mut visit: impl FnMut(WalRecord)) -> Result<()> {
        let segment_bytes = self.reader.segment_bytes;
        let start = range.start.segment_start(segment_bytes).max(self.range.start);
        let end = range.end.min(self.range.end);
        let aligned_end = Lsn(end.0 - end.0 % RECORD_ALIGNMENT_BYTES);

        let mut scanner = None;
        let mut wal = Vec::new();
        for block in split_into_blocks(start..aligned_end, segment_bytes) {
            wal.resize(block.end.since(block.start) as usize, 0);
            self.reader.read(block.start, &mut wal)?;
            // A scanner needs the cluster's page size, which the header of a segment gives.
            if scanner.is_none() {
                scanner = SegmentHeader::parse(&wal).map(|header| WalScanner::at_segment(header.geometry, start));
            }
            if let Some(scanner) = &mut scanner {
                scanner.feed(&wal, &mut visit).map_err(|cause| damaged(format_args!("in the archive, {cause}")))?;
            }
        }
        Ok(())
    }
}
