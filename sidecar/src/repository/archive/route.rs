//! The pieces along one timeline's history, with each ancestor cut at its fork.

use std::ops::Range;

use super::Heartbeat;
use super::piece::{Link, Piece};
use crate::error::{Result, damaged};
use crate::pipeline;
use crate::postgres::history::History;
use crate::postgres::lsn::Lsn;
use crate::repository::Repository;

const PIECES_AT_ONCE: usize = 8;

/// The part of a piece that lies on the route.
#[derive(Clone)]
pub struct Stretch<'a> {
    pub range: Range<Lsn>,
    pub piece: &'a Piece,
}

pub struct Route<'a> {
    pub history: History,
    /// Sorted by their starts, and with ascending ends: one that another covers is left out.
    stretches: Vec<Stretch<'a>>,
    pub heartbeat: Option<Heartbeat>,
}

impl<'a> Route<'a> {
    pub fn new(history: &History, pieces_of: impl Fn(&str) -> &'a [Piece], heartbeat: Option<Heartbeat>) -> Self {
        // A timeline's first segment starts with a copy of its parent's, so nothing is cut from the front.
        let cut = |(leg, end): (History, Lsn)| {
            pieces_of(&leg.id())
                .iter()
                .map(move |piece| Stretch { range: piece.range.start..piece.range.end.min(end), piece })
        };
        let mut stretches: Vec<_> = history.legs().flat_map(cut).filter(|it| !it.range.is_empty()).collect();
        stretches.sort_by_key(|it| (it.range.start, std::cmp::Reverse(it.range.end)));
        stretches.dedup_by(|later, kept| later.range.end <= kept.range.end);
        Self { history: history.clone(), stretches, heartbeat }
    }

    /// Those that end after `position`.
    pub fn after(&self, position: Lsn) -> &[Stretch<'a>] {
        &self.stretches[self.stretches.partition_point(|it| it.range.end <= position)..]
    }

    pub fn within(&self, range: &Range<Lsn>) -> &[Stretch<'a>] {
        let later = self.after(range.start);
        &later[..later.partition_point(|it| it.range.start < range.end)]
    }

    /// How far WAL goes on from `start` without a break.
    pub fn reach(&self, start: Lsn) -> Lsn {
        let mut end = start;
        self.after(start).iter().map_while(|it| (it.range.start <= end).then(|| end = it.range.end)).for_each(drop);
        end
    }

    /// Where a shipper goes on from. `None` if nothing is stored.
    pub fn end(&self) -> Option<Lsn> {
        self.stretches.iter().rfind(|it| it.piece.link != Link::Ahead).map(|last| self.reach(last.range.start))
    }

    /// Where the last hole starts that stored WAL follows.
    pub fn last_hole(&self) -> Option<Lsn> {
        let mut pairs = self.stretches.windows(2);
        pairs.rfind(|pair| pair[0].range.end < pair[1].range.start).map(|pair| pair[0].range.end)
    }

    /// How far WAL is known to have been stored, or to have gone on.
    pub fn known_end(&self) -> Lsn {
        let fork = self.history.forks.last().map(|fork| fork.at);
        self.end().max(fork).max(self.heartbeat.map(|it| it.position)).unwrap_or_default()
    }

    /// Fills `out` with the WAL from `start` on.
    pub fn read(&self, repository: &Repository, start: Lsn, out: &mut [u8]) -> Result<()> {
        let range = start..start.plus(out.len() as u64);
        if self.reach(start) < range.end {
            return Err(damaged(format_args!("{} lacks the WAL at {}", repository.location(), self.reach(start))));
        }
        let mut filled = start;
        for batch in self.within(&range).chunks(PIECES_AT_ONCE) {
            for (it, raw) in
                batch.iter().zip(pipeline::map(batch, PIECES_AT_ONCE, |it| repository.read_piece(it.piece)))
            {
                let (from, to) = (it.range.start.max(start), it.range.end.min(range.end));
                let (raw, shared) = (raw?, filled.min(to).since(from) as usize);
                let new = &raw[from.since(it.range.start) as usize..to.since(it.range.start) as usize];
                let place = &mut out[from.since(start) as usize..][..new.len()];
                if place[..shared] != new[..shared] {
                    return Err(damaged(format_args!("{} disagrees with the WAL before it", it.piece.object.key)));
                }
                place.copy_from_slice(new);
                filled = to;
            }
        }
        Ok(())
    }
}
