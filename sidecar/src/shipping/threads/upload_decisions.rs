//! What the upload loop decides, apart from its I/O: how much WAL to store now, and what to do after a failure.
//!
//! WAL is divided into blocks of at most 16 MiB. A full block is stored at once. The rest waits for as long as the
//! allowed delay permits, so that a busy server's WAL goes in few requests.

use std::time::{Duration, Instant};

use crate::postgres::lsn::Lsn;
use crate::reporting::error::{Failure, Reason};

/// All that bears on how much to store.
#[derive(Clone, Copy)]
pub struct UploadFacts {
    /// Whether this uploader has yet to catch up for the first time.
    pub has_just_resumed: bool,
    /// Whether the server is on another timeline than the WAL that was last stored.
    pub is_new_timeline: bool,
    pub has_session: bool,
    /// When the server was asked for the position that is known.
    pub server_asked_at: Instant,
    /// When the oldest WAL that is not stored was first seen.
    pub wal_waiting_since: Option<Instant>,
    pub asked_to_finish_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UploadExtent {
    FullBlocks,
    /// All WAL up to the server's position.
    Everything,
    /// The same, and then the shipper ends.
    EverythingAndFinish,
}

/// `max_delay` is the longest time from a commit until it is in the store.
pub fn choose_extent(facts: &UploadFacts, max_delay: Duration, now: Instant) -> UploadExtent {
    if let Some(asked_to_finish_at) = facts.asked_to_finish_at {
        // The last upload must hold all that was committed before the request, unless the server can no longer say.
        let is_position_final = facts.server_asked_at >= asked_to_finish_at || !facts.has_session;
        if is_position_final {
            return UploadExtent::EverythingAndFinish;
        }
    }
    // Noticing new WAL takes up to a fifth of the delay. It then waits for half, and the rest is for the upload.
    let is_overdue = facts.wal_waiting_since.is_some_and(|since| now.saturating_duration_since(since) >= max_delay / 2);
    if is_overdue || facts.has_just_resumed || facts.is_new_timeline || !facts.has_session {
        UploadExtent::Everything
    } else {
        UploadExtent::FullBlocks
    }
}

/// Everything may pass or be mended while the shipper runs, except an archive that holds other WAL than the server's.
pub fn is_worth_retrying(failure: &Failure) -> bool {
    failure.reason != Reason::WalConflict
}

/// Decides when to give up on a segment that cannot be read, and to leave a gap in the archive instead.
#[derive(Default)]
pub struct UnreadableSegments {
    /// The start of the segment in which uploading last failed.
    last_failed_segment: Option<Lsn>,
    /// All segments before this one have been given up on.
    pub first_segment_to_try: Lsn,
}

impl UnreadableSegments {
    /// Notes that uploading has failed at `position`. One failed read may be a race with the server. If the same
    /// segment fails twice, and its WAL is unavailable, it is gone, so it is skipped.
    pub fn note_failure(&mut self, reason: Reason, position: Lsn, segment_bytes: u64) {
        let segment = position.segment_start(segment_bytes);
        if self.last_failed_segment == Some(segment) && reason == Reason::WalUnavailable {
            self.first_segment_to_try = segment.plus(segment_bytes);
        }
        self.last_failed_segment = Some(segment);
    }
}

#[cfg(test)]
mod tests {
    use super::UploadExtent::{Everything, EverythingAndFinish, FullBlocks};
    use super::*;

    #[test]
    fn a_block_that_is_not_full_waits_until_there_is_a_cause_to_store_it() {
        let now = Instant::now() + Duration::from_secs(100);
        let ago = |seconds| now - Duration::from_secs(seconds);
        let steady = UploadFacts {
            has_just_resumed: false,
            is_new_timeline: false,
            has_session: true,
            server_asked_at: ago(2),
            wal_waiting_since: Some(ago(4)),
            asked_to_finish_at: None,
        };
        let finishing = UploadFacts { asked_to_finish_at: Some(ago(1)), ..steady };
        for (what, facts, expected) in [
            ("nothing is waiting", UploadFacts { wal_waiting_since: None, ..steady }, FullBlocks),
            ("there is time yet", steady, FullBlocks),
            ("half the delay has passed", UploadFacts { wal_waiting_since: Some(ago(5)), ..steady }, Everything),
            ("it has just resumed", UploadFacts { has_just_resumed: true, ..steady }, Everything),
            ("the timeline has switched", UploadFacts { is_new_timeline: true, ..steady }, Everything),
            ("the server may be stopping", UploadFacts { has_session: false, ..steady }, Everything),
            ("finishing, with an old position", finishing, FullBlocks),
            (
                "finishing, with a new position",
                UploadFacts { server_asked_at: ago(1), ..finishing },
                EverythingAndFinish,
            ),
            ("finishing, with no server to ask", UploadFacts { has_session: false, ..finishing }, EverythingAndFinish),
        ] {
            assert_eq!(choose_extent(&facts, Duration::from_secs(10), now), expected, "{what}");
        }
    }

    #[test]
    fn a_segment_is_skipped_only_when_it_fails_twice_and_is_gone() {
        const SEGMENT_BYTES: u64 = 0x100;
        let gone_at = |position| (Reason::WalUnavailable, Lsn(position));
        let denied_at = |position| (Reason::SourceUnreadable, Lsn(position));
        for (what, failures, expected) in [
            ("once", vec![gone_at(0x110)], 0),
            ("twice", vec![gone_at(0x110), gone_at(0x1f0)], 0x200),
            ("once each in two segments", vec![gone_at(0x110), gone_at(0x210)], 0),
            ("not twice in a row", vec![gone_at(0x110), gone_at(0x210), gone_at(0x110)], 0),
            ("the file is there, but unreadable", vec![denied_at(0x110), denied_at(0x110)], 0),
            ("unreadable and then gone", vec![denied_at(0x110), gone_at(0x110)], 0x200),
            ("the next one gets two tries too", vec![gone_at(0x110), gone_at(0x110), gone_at(0x200)], 0x200),
        ] {
            let mut unreadable = UnreadableSegments::default();
            for (reason, position) in failures {
                unreadable.note_failure(reason, position, SEGMENT_BYTES);
            }
            assert_eq!(unreadable.first_segment_to_try, Lsn(expected), "{what}");
        }
    }
}
