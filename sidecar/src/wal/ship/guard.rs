//! When to let go of WAL: the database's life outranks the archive's.

use tiptoe_api::size::GIB;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_backlog_bytes: u64,
    /// By default a tenth of the volume, and at most 8 GiB.
    pub min_free_bytes: Option<u64>,
}

pub struct Situation {
    pub backlog_bytes: u64,
    pub segment_bytes: u64,
    pub free_bytes: u64,
    pub volume_bytes: u64,
    pub holds_wal: bool,
}

impl Limits {
    pub fn allow_holding(&self, now: &Situation) -> bool {
        let min_free = self.min_free_bytes.unwrap_or((now.volume_bytes / 10).min(8 * GIB));
        // So that a backlog at the limit does not make and drop a slot every second.
        let max_backlog = if now.holds_wal { self.max_backlog_bytes } else { self.max_backlog_bytes / 2 };
        // The server keeps this much anyway.
        now.backlog_bytes <= 2 * now.segment_bytes || now.backlog_bytes <= max_backlog && now.free_bytes >= min_free
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_limit_lets_go_and_only_a_clear_recovery_takes_hold_again() {
        let limits = Limits { max_backlog_bytes: 1000, min_free_bytes: None };
        for (backlog_bytes, free_bytes, holds_wal, expected) in [
            (1000, 500, true, true),
            (1001, 500, true, false),
            (33, 499, true, false),
            (32, 0, true, true),
            (900, 4000, false, false),
            (500, 4000, false, true),
        ] {
            let now = Situation { backlog_bytes, segment_bytes: 16, free_bytes, volume_bytes: 5000, holds_wal };
            assert_eq!(limits.allow_holding(&now), expected, "{backlog_bytes} behind, {free_bytes} free");
        }
    }
}
