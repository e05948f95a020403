//! Positions in WAL, and the names of the files that hold them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Lsn(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timeline(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WalRange {
    pub timeline: Timeline,
    pub start: Lsn,
    pub end: Lsn,
}

impl Lsn {
    pub const MAX: Self = Self(u64::MAX);
    /// 8 EiB. Stored bytes that claim such a position are refused, so sums of positions never overflow.
    pub const BEYOND_REACH: Self = Self(1 << 63);

    pub fn plus(self, bytes: u64) -> Self {
        Self(self.0.saturating_add(bytes))
    }

    /// The bytes from `earlier` to here, or 0.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// The timeline and the first position of a file in `pg_wal`.
    pub fn of_segment(name: &str, segment_bytes: u64) -> Option<(Timeline, Self)> {
        let field = |n: usize| u32::from_str_radix(name.get(8 * n..8 * n + 8)?, 16).ok();
        let low = u32::try_from(u64::from(field(2)?) * segment_bytes).ok().filter(|_| name.len() == 24)?;
        Some((Timeline(field(0)?), Self(u64::from(field(1)?) << 32 | u64::from(low))))
    }

    pub fn segment_start(self, segment_bytes: u64) -> Self {
        Self(self.0 - self.0 % segment_bytes)
    }

    /// The file in `pg_wal` that holds this position.
    pub fn segment_name(self, timeline: Timeline, segment_bytes: u64) -> String {
        format!("{:08X}{:08X}{:08X}", timeline.0, self.0 >> 32, (self.0 & 0xFFFF_FFFF) / segment_bytes)
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl FromStr for Lsn {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let half = |half| u32::from_str_radix(half, 16).ok().map(u64::from);
        let lsn = text.trim().split_once('/').and_then(|(high, low)| Some(Self(half(high)? << 32 | half(low)?)));
        lsn.ok_or_else(|| format!("{text:?} is not an LSN such as 16/B374D848"))
    }
}

impl TryFrom<String> for Lsn {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Lsn> for String {
    fn from(lsn: Lsn) -> Self {
        lsn.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segment_names_depend_on_the_segment_size() {
        let lsn: Lsn = "16/B374D848".parse().unwrap();
        assert_eq!(lsn.to_string(), "16/B374D848");
        assert_eq!(lsn.segment_name(Timeline(10), 16 << 20), "0000000A00000016000000B3");
        assert_eq!(lsn.segment_name(Timeline(1), 1 << 30), "000000010000001600000002");
    }
}
