//! The figures of WAL shipping that change too often to be written to a policy's status. They live only in memory.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub struct WalFigures {
    pub lag: WalLag,
    /// The most WAL that any shipper has not stored, if every shipper has said.
    pub lag_bytes: Option<u64>,
    /// For each system identifier, where its last recovery window ended when a shipper last reported.
    pub window_ends: BTreeMap<String, Timestamp>,
}

/// The age of the oldest WAL that is not known to be stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WalLag {
    /// Every shipper is sound, and this is the most that one of them reports.
    Reported(Duration),
    /// Something is wrong, so nothing after this time is known to be stored.
    GrowingSince(Timestamp),
}

impl WalLag {
    pub fn seconds(self, now: Timestamp) -> f64 {
        match self {
            Self::Reported(lag) => lag.as_secs_f64(),
            Self::GrowingSince(since) => now.duration_since(since).as_secs_f64().max(0.0),
        }
    }
}
