//! What is said about archived WAL: the times that can be restored to, and how shipping is going.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;

/// A stretch of one timeline's history in which every moment can be restored to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    pub cluster: String,
    pub timeline: u32,
    /// Tells timelines of the same number apart.
    pub timeline_id: String,
    pub from: Timestamp,
    pub until: Timestamp,
    pub from_lsn: String,
    pub until_lsn: String,
    /// Where WAL is missing after the window: the position at which it goes on.
    pub gap_until_lsn: Option<String>,
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { timeline, until, from_lsn, until_lsn, .. } = self;
        // Both times as printed lie inside the window.
        let from = self.from.checked_add(SignedDuration::from_nanos(999_999)).unwrap_or(self.from).min(*until);
        write!(f, "{from:.3} to {until:.3} on timeline {timeline} ({from_lsn} to {until_lsn})")?;
        self.gap_until_lsn.as_ref().map_or(Ok(()), |end| write!(f, ", then a gap until {end}"))
    }
}

/// A shipper prints this when anything but the lag changes, and every ten seconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shipping {
    /// What keeps it from shipping now.
    pub problem: Option<Failure>,
    /// Whether its slot keeps the server from removing WAL that is not yet stored.
    pub holds_wal: bool,
    pub stored_lsn: Option<String>,
    pub lag_bytes: u64,
    /// The server or the store has not said how far its WAL goes, so `lag_bytes` is only what was last known.
    #[serde(default)]
    pub is_lag_bytes_unknown: bool,
    /// The age of the oldest WAL that is not known to be stored. It grows while the server or the store is silent.
    pub lag_millis: u64,
    /// The server is a standby that is not streaming, so its primary may have commits that it lacks.
    #[serde(default)]
    pub is_cut_off: bool,
    /// Times that WAL was gone before it could be stored.
    pub gaps: u64,
    pub survey: Option<Survey>,
}

/// What a shipper last saw of the backups. A window that it extends ends at the last moment that is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    pub time: Timestamp,
    /// Empty from a release that did not say.
    #[serde(default)]
    pub cluster: String,
    /// Of its own timeline.
    pub windows: Vec<Window>,
    /// If no backup leads to the WAL that is being shipped: a name for the gap, the same until there is another.
    pub needs_backup: Option<String>,
}
