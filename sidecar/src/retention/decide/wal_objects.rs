//! Deciding which objects of one cluster's WAL archive may be deleted, given the backups that keep WAL.
//!
//! An archive holds pieces (ranges of one timeline's WAL), heartbeats (proofs that an idle primary's WAL was all
//! stored), timeline histories, and other small files. WAL that a backup leads to is judged by its position. All else
//! is judged by when it was written, since it may be for a backup that is still running.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::facts::BackupWalFacts;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::history::History;
use crate::repository::archive::heartbeat::StoredHeartbeat;
use crate::repository::archive::piece::{PieceLink, WalPiece};
use crate::repository::format::names::ClusterId;
use crate::store::Object;

/// This is more pieces than any writer stores at once.
const MAX_PIECES_AHEAD: usize = 16;

/// What is needed of one cluster's archive.
pub struct ArchiveNeeds<'a> {
    pub cluster: &'a ClusterId,
    /// The cluster's backups from which any later moment must stay recoverable.
    pub backups: Vec<&'a BackupWalFacts>,
    /// When the database's oldest such backup started. What no backup leads to may go if it was written before this.
    pub cutoff_time: Timestamp,
    /// Another cluster has taken this one's place, and none of its backups stays.
    pub is_replaced_without_backups: bool,
}

/// Which of one timeline's own pieces are needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NeededPieces {
    /// A backup needs all WAL from this position on.
    From(Lsn),
    /// No backup leads to the timeline, so only the pieces that were written at this time or later stay.
    WrittenSince(Timestamp),
}

impl ArchiveNeeds<'_> {
    /// `history` is `None` for a timeline that has pieces, but whose history is not known.
    pub fn of_timeline(&self, history: Option<&History>) -> NeededPieces {
        match history.and_then(|history| self.first_needed_position(history)) {
            Some(position) => NeededPieces::From(position),
            None => NeededPieces::WrittenSince(self.cutoff_time),
        }
    }

    fn first_needed_position(&self, history: &History) -> Option<Lsn> {
        self.backups.iter().filter_map(|backup| first_position_needed_by(backup, history)).min()
    }

    /// Whether a small file, a history or a heartbeat is older than every backup that keeps WAL.
    pub fn is_before_cutoff(&self, object: &Object) -> bool {
        object.modified < self.cutoff_time
    }

    /// A heartbeat goes once a newer one has replaced it, or once it is old and its timeline has no WAL left.
    pub fn may_delete_heartbeat(&self, heartbeat: &StoredHeartbeat, history_ids_with_wal: &BTreeSet<String>) -> bool {
        if heartbeat.is_replaced {
            return true;
        }
        let has_wal = history_ids_with_wal.contains(&heartbeat.history_id);
        !has_wal && self.is_before_cutoff(&heartbeat.object)
    }

    /// Histories tell a restored copy which timeline numbers are taken. So they stay for as long as the cluster is in
    /// use, or anything of it could be restored.
    pub fn may_delete_histories(&self, history_ids_with_wal: &BTreeSet<String>) -> bool {
        self.is_replaced_without_backups && history_ids_with_wal.is_empty()
    }
}

/// From where on one backup needs the WAL of the timeline that has this `history`, if it needs any.
fn first_position_needed_by(backup: &BackupWalFacts, history: &History) -> Option<Lsn> {
    let first_segment = backup.first_segment?;
    // A backup of a later timeline may begin in a segment that starts on this one.
    let begins_on_it = backup.history.spans().any(|span| span.history == *history && first_segment < span.end);
    (begins_on_it || backup.leads_to(history)).then_some(first_segment)
}

/// Picks the pieces that may be deleted from one timeline's listing, while holding only a few of them.
///
/// A writer may store a piece ahead of the WAL before it. Readers do not count such pieces until they see one before
/// them that was stored in order. So an unneeded piece is held back until it is known that no piece that stays depends
/// on it in that way.
pub struct PieceFilter {
    needed: NeededPieces,
    /// The latest unneeded pieces, back to the last one that was stored in order.
    held_back: Vec<Object>,
    has_kept_any_piece: bool,
    keeps_all_later_pieces: bool,
}

impl PieceFilter {
    pub fn new(needed: NeededPieces) -> Self {
        Self { needed, held_back: Vec::new(), has_kept_any_piece: false, keeps_all_later_pieces: false }
    }

    /// Takes the next piece in the order of their starts, and returns the earlier ones that turn out to be deletable.
    #[must_use]
    pub fn push(&mut self, piece: WalPiece) -> Vec<Object> {
        let depends_on_held_back = piece.link == PieceLink::Ahead && self.held_back.len() < MAX_PIECES_AHEAD;
        let deletable = if depends_on_held_back { Vec::new() } else { std::mem::take(&mut self.held_back) };
        if self.is_needed(&piece) {
            // Whatever is still held back stays with this piece.
            self.held_back.clear();
            self.has_kept_any_piece = true;
            self.keeps_all_later_pieces =
                matches!(self.needed, NeededPieces::From(position) if piece.range.start >= position);
        } else {
            self.held_back.push(piece.object);
        }
        deletable
    }

    fn is_needed(&self, piece: &WalPiece) -> bool {
        match self.needed {
            NeededPieces::From(position) => piece.range.end > position,
            NeededPieces::WrittenSince(time) => piece.object.modified >= time,
        }
    }

    /// Whether the rest of the timeline need not be listed.
    pub fn keeps_all_later_pieces(&self) -> bool {
        self.keeps_all_later_pieces
    }

    pub fn has_kept_any_piece(&self) -> bool {
        self.has_kept_any_piece
    }

    /// Ends the listing, and returns the last pieces that may be deleted.
    #[must_use]
    pub fn finish(self) -> Vec<Object> {
        self.held_back
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::PieceLink::{Ahead, Fresh, Next};
    use super::*;
    use crate::repository::archive::piece::examples::{history, piece};
    use crate::retention::decide::examples::{backup_wal, cluster, days_ago, joined};

    const CUTOFF_DAYS_AGO: u32 = 10;
    static CLUSTER: LazyLock<ClusterId> = LazyLock::new(|| cluster("1"));

    fn needs(backups: &[BackupWalFacts]) -> ArchiveNeeds<'_> {
        ArchiveNeeds {
            cluster: &CLUSTER,
            backups: backups.iter().collect(),
            cutoff_time: days_ago(CUTOFF_DAYS_AGO),
            is_replaced_without_backups: false,
        }
    }

    fn written(mut piece: WalPiece, age_days: u32) -> WalPiece {
        piece.object.modified = days_ago(age_days);
        piece
    }

    /// Gives the filter all the pieces, and returns the ranges of those that it lets go.
    fn deletable(needed: NeededPieces, pieces: Vec<WalPiece>) -> String {
        let mut filter = PieceFilter::new(needed);
        let mut objects = Vec::new();
        for piece in pieces {
            objects.extend(filter.push(piece));
        }
        objects.extend(filter.finish());
        joined(objects.iter().map(|object| &object.key))
    }

    #[test]
    fn a_timeline_is_needed_from_the_first_segment_of_the_earliest_backup_that_uses_it() {
        let on_first = || vec![backup_wal(&[], 310, 320)];
        let rows = [
            ("its own timeline", on_first(), history(&[]), Some(300)),
            ("a child that forks after it", on_first(), history(&[320]), Some(300)),
            ("a grandchild", on_first(), history(&[320, 500]), Some(300)),
            ("a child that forks before its end", on_first(), history(&[319]), None),
            ("two backups", vec![backup_wal(&[], 310, 320), backup_wal(&[], 110, 120)], history(&[]), Some(100)),
            (
                "only the later of two",
                vec![backup_wal(&[], 110, 160), backup_wal(&[150], 310, 320)],
                history(&[150]),
                Some(300),
            ),
            ("the parent, left in its first segment", vec![backup_wal(&[301], 310, 320)], history(&[]), Some(300)),
            ("the parent, left before that segment", vec![backup_wal(&[300], 310, 320)], history(&[]), None),
            ("another timeline of the same number", vec![backup_wal(&[301], 310, 320)], history(&[302]), None),
            ("no backup", vec![], history(&[]), None),
        ];
        let by_age = NeededPieces::WrittenSince(days_ago(CUTOFF_DAYS_AGO));
        for (name, backups, history, position) in rows {
            let expected = position.map_or(by_age, |position| NeededPieces::From(Lsn(position)));
            assert_eq!(needs(&backups).of_timeline(Some(&history)), expected, "{name}");
        }
        assert_eq!(needs(&on_first()).of_timeline(None), by_age, "a timeline whose history is not known");
    }

    #[test]
    fn pieces_before_the_needed_position_go_unless_one_stored_ahead_depends_on_them() {
        let rows = [
            ("in order", vec![piece(0..50, Fresh), piece(50..100, Next), piece(100..150, Next)], "0..50 50..100"),
            ("one that reaches past it", vec![piece(0..50, Next), piece(50..101, Next)], "0..50"),
            ("none is needed", vec![piece(0..50, Next), piece(50..90, Ahead)], "0..50 50..90"),
            ("one inside a needed one", vec![piece(0..101, Next), piece(10..20, Next)], "10..20"),
            (
                "the first needed one is ahead",
                vec![piece(0..30, Next), piece(30..60, Next), piece(60..100, Ahead), piece(100..150, Ahead)],
                "0..30",
            ),
            (
                "only unneeded ones are ahead",
                vec![piece(0..50, Next), piece(50..100, Ahead), piece(100..150, Next)],
                "0..50 50..100",
            ),
            ("a gap before the needed one", vec![piece(0..50, Next), piece(120..150, Fresh)], "0..50"),
        ];
        for (name, pieces, expected) in rows {
            assert_eq!(deletable(NeededPieces::From(Lsn(100)), pieces), expected, "{name}");
        }
    }

    #[test]
    fn no_more_pieces_are_held_back_than_a_writer_could_have_stored_ahead() {
        let limit = MAX_PIECES_AHEAD as u64;
        for (unneeded_pieces, deleted_pieces) in [(limit - 1, 0), (limit, limit), (limit + 1, limit)] {
            let pieces = (0..=unneeded_pieces).map(|start| piece(start..start + 1, Ahead)).collect();
            let deleted = deletable(NeededPieces::From(Lsn(unneeded_pieces)), pieces);
            assert_eq!(deleted.split_whitespace().count() as u64, deleted_pieces, "of {unneeded_pieces}");
        }
    }

    #[test]
    fn pieces_that_no_backup_leads_to_go_by_their_age() {
        let rows = [([12, 11, 10], "0..10 10..20"), ([10, 11, 9], "10..20"), ([10, 9, 8], "")];
        for (ages_days, expected) in rows {
            let pieces = [piece(0..10, Next), piece(10..20, Next), piece(20..30, Next)];
            let pieces = pieces.into_iter().zip(ages_days).map(|(piece, age)| written(piece, age)).collect();
            assert_eq!(deletable(NeededPieces::WrittenSince(days_ago(10)), pieces), expected, "{ages_days:?}");
        }
    }

    #[test]
    fn the_listing_may_stop_at_the_first_piece_that_starts_in_needed_wal() {
        let from_100 = NeededPieces::From(Lsn(100));
        let rows = [
            (from_100, piece(50..100, Next), false, false),
            (from_100, piece(99..150, Next), true, false),
            (from_100, piece(100..150, Next), true, true),
            (NeededPieces::WrittenSince(days_ago(10)), written(piece(100..150, Next), 1), true, false),
        ];
        for (needed, piece, is_kept, may_stop) in rows {
            let mut filter = PieceFilter::new(needed);
            assert!(filter.push(piece.clone()).is_empty());
            assert_eq!(filter.has_kept_any_piece(), is_kept, "{piece:?}");
            assert_eq!(filter.keeps_all_later_pieces(), may_stop, "{piece:?}");
        }
    }

    #[test]
    fn a_heartbeat_goes_once_it_is_replaced_or_old_and_without_wal() {
        let history_ids_with_wal = BTreeSet::from(["with WAL".to_owned()]);
        for (history_id, age_days, is_replaced, may_go) in [
            ("with WAL", 0, true, true),
            ("with WAL", 99, false, false),
            ("without", CUTOFF_DAYS_AGO + 1, false, true),
            ("without", CUTOFF_DAYS_AGO, false, false),
            ("without", 0, false, false),
        ] {
            let object = Object::new(String::new(), 1, days_ago(age_days));
            let heartbeat = StoredHeartbeat { object, history_id: history_id.to_owned(), is_replaced };
            let verdict = needs(&[]).may_delete_heartbeat(&heartbeat, &history_ids_with_wal);
            assert_eq!(verdict, may_go, "{history_id}, {age_days} days old");
        }
    }

    #[test]
    fn histories_go_only_with_the_last_of_a_replaced_cluster() {
        let some_wal = BTreeSet::from(["with WAL".to_owned()]);
        let no_wal = BTreeSet::new();
        for (is_replaced_without_backups, history_ids_with_wal, may_go) in
            [(true, &no_wal, true), (true, &some_wal, false), (false, &no_wal, false), (false, &some_wal, false)]
        {
            let needs = ArchiveNeeds { is_replaced_without_backups, ..needs(&[]) };
            assert_eq!(needs.may_delete_histories(history_ids_with_wal), may_go);
        }
    }
}
