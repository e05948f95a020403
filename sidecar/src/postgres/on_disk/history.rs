//! Timeline histories. A timeline's number does not identify it: a restored copy and a promoted standby may both
//! take the same one. Its whole history does.

use std::ffi::OsStr;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::host::io::dir::Dir;
use crate::postgres::lsn::{Lsn, Timeline};
use crate::reporting::error::{Result, unreadable};

/// The work on a history grows with the square of this.
const MAX_FORKS: usize = 10_000;

/// One line of a history file: where a timeline was left.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fork {
    pub timeline: Timeline,
    pub at: Lsn,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub timeline: Timeline,
    /// Oldest first.
    pub forks: Vec<Fork>,
}

/// The timeline that a file named like `00000002.history` describes.
pub fn timeline_of(name: &OsStr) -> Option<Timeline> {
    let digits = name.to_str()?.strip_suffix(".history").filter(|digits| digits.len() == 8)?;
    u32::from_str_radix(digits, 16).ok().map(Timeline)
}

pub fn file_name(timeline: Timeline) -> String {
    format!("{:08X}.history", timeline.0)
}

/// Every history file in `pg_wal`, oldest first.
pub fn history_files(dir: &Dir) -> Result<Vec<(Timeline, Vec<u8>)>> {
    let names = dir.list().map_err(|error| unreadable(dir.path(), error))?;
    let read = |name: &OsStr| dir.read_small(name).map_err(|error| unreadable(&dir.path().join(name), error));
    let timelines = names.iter().filter_map(|name| Some((timeline_of(name)?, name)));
    timelines.map(|(timeline, name)| Ok((timeline, read(name)?))).collect()
}

pub fn history_of(dir: &Dir, timeline: Timeline) -> Result<History> {
    let name = file_name(timeline);
    match dir.read_small(&name) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(History::without_forks(timeline)),
        Err(error) => Err(unreadable(&dir.path().join(name), error)),
        Ok(contents) => History::parse(timeline, &contents).ok_or_else(|| {
            unreadable(&dir.path().join(name), std::io::Error::other("it is malformed, or has over 10,000 lines"))
        }),
    }
}

impl History {
    /// Of timeline 1, or of one whose file is gone, which PostgreSQL also takes to have no ancestors.
    pub fn without_forks(timeline: Timeline) -> Self {
        Self { timeline, forks: Vec::new() }
    }

    pub fn parse(timeline: Timeline, contents: &[u8]) -> Option<Self> {
        let fork = |line: &str| {
            let (timeline, rest) = line.split_once(char::is_whitespace)?;
            let (at, reason) = rest.trim_start().split_once(char::is_whitespace).unwrap_or((rest.trim_start(), ""));
            Some(Fork {
                timeline: Timeline(timeline.parse().ok()?),
                at: at.parse().ok()?,
                reason: reason.trim().into(),
            })
        };
        let text = String::from_utf8_lossy(contents);
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        Some(Self { timeline, forks: lines.take(MAX_FORKS + 1).map(fork).collect::<Option<_>>()? })
            .filter(Self::is_sound)
    }

    pub fn is_sound(&self) -> bool {
        let timelines = self.forks.iter().map(|fork| fork.timeline).chain([self.timeline]);
        self.forks.len() <= MAX_FORKS
            && timelines.is_sorted_by(|a, b| a < b)
            && self.forks.iter().all(|fork| fork.at < Lsn::BEYOND_REACH)
    }

    /// As PostgreSQL writes it.
    pub fn text(&self) -> String {
        let line = |Fork { timeline, at, reason }: &Fork| format!("{}\t{at}\t{reason}\n", timeline.0);
        self.forks.iter().map(line).collect::<Vec<_>>().join("\n")
    }

    /// Such as `00000002-5f3a9c1e0b7d4a26`.
    pub fn id(&self) -> String {
        format!("{:08X}-{}", self.timeline.0, hex::encode(&digest(&SHA256, self.text().as_bytes()).as_ref()[..8]))
    }

    /// Its ancestors and then itself, each with where this history leaves it.
    pub fn legs(&self) -> impl DoubleEndedIterator<Item = (Self, Lsn)> + '_ {
        // A recovery may stop before the start of the timeline that it follows, so a later fork can lie earlier.
        let end = |from: usize| self.forks[from..].iter().map(|fork| fork.at).min().unwrap_or(Lsn::MAX);
        (0..=self.forks.len()).map(move |n| {
            let timeline = self.forks.get(n).map_or(self.timeline, |fork| fork.timeline);
            (Self { timeline, forks: self.forks[..n].to_vec() }, end(n))
        })
    }

    /// The leg that holds the byte at `position`, and its end.
    pub fn leg_at(&self, position: Lsn) -> (Self, Lsn) {
        self.legs().find(|(_, end)| position < *end).unwrap_or((self.clone(), Lsn::MAX))
    }

    /// Whether all WAL of `other` up to `end` is this history's too.
    pub fn passes(&self, other: &Self, end: Lsn) -> bool {
        self.legs().any(|(leg, leg_end)| leg == *other && end <= leg_end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ancestors_identity_follows_from_its_childs_file() {
        let text = "1\t0/3000158\tno recovery target specified\n\n2\t0/5000000\tat restore point \"a b\"\n";
        let child = History::parse(Timeline(4), text.as_bytes()).unwrap();
        let parent = History::parse(Timeline(2), b"# note\r\n1  0/3000158 no recovery target specified\r\n").unwrap();
        let namesake = History::parse(Timeline(2), b"1\t0/3000158\tafter LSN 0/3000100\n").unwrap();
        assert_eq!((child.text().as_str(), child.leg_at(Lsn(0x400_0000)).0.id()), (text, parent.id()));
        assert!(child.passes(&parent, Lsn(0x500_0000)) && !child.passes(&parent, Lsn(0x500_0008)));
        assert!(!child.passes(&namesake, Lsn(0x400_0000)));
        assert_eq!(History::parse(Timeline(2), text.as_bytes()), None);
    }
}
