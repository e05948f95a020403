//! Timeline histories, and the `.history` files in `pg_wal` that hold them.
//!
//! Each recovery that ends forks a new timeline off the one that it followed, and a history lists those forks. A
//! timeline's number does not identify it: a restored copy and a promoted standby may both take the same one. Its whole
//! history does.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::host::io::dir::Dir;
use crate::postgres::lsn::{Lsn, Timeline};
use crate::reporting::error::{Result, unreadable};

/// A longer history is refused, since the work on one grows with the square of its length.
const MAX_FORKS: usize = 10_000;
/// How much of the SHA-256 of a history goes into its ID.
const ID_DIGEST_BYTES: usize = 8;

/// A timeline with all its ancestors.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub timeline: Timeline,
    /// Where each ancestor was left, oldest first.
    pub forks: Vec<TimelineFork>,
}

/// One line of a history file, which says where a timeline was left.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimelineFork {
    /// The timeline that was left.
    pub timeline: Timeline,
    /// The first position of the next timeline.
    pub at: Lsn,
    /// PostgreSQL's words for why recovery ended there.
    pub reason: String,
}

/// The stretch of a history that lies on one timeline, which is an ancestor or the history's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TimelineSpan {
    /// That timeline, with its own ancestors.
    pub history: History,
    /// Where the whole history leaves that timeline. The last span ends at [`Lsn::MAX`].
    pub end: Lsn,
}

/// A `.history` file as it was read, unparsed.
pub struct HistoryFile {
    pub timeline: Timeline,
    pub contents: Vec<u8>,
}

/// Returns the timeline that a file named like `00000002.history` describes, and `None` for any other name.
pub fn timeline_of(file_name: &OsStr) -> Option<Timeline> {
    let digits = file_name.to_str()?.strip_suffix(".history")?;
    if digits.len() != 8 {
        return None;
    }
    u32::from_str_radix(digits, 16).ok().map(Timeline)
}

/// Returns the name of a timeline's history file.
pub fn file_name(timeline: Timeline) -> String {
    format!("{:08X}.history", timeline.0)
}

/// Reads every history file in `pg_wal`, oldest first.
pub fn read_history_files(wal_dir: &Dir) -> Result<Vec<HistoryFile>> {
    let names = wal_dir.list().map_err(|error| unreadable(wal_dir.path(), error))?;
    let mut files = Vec::new();
    for name in names.iter() {
        let Some(timeline) = timeline_of(name) else {
            continue;
        };
        let contents = wal_dir.read_small(name).map_err(|error| unreadable(&wal_dir.path().join(name), error))?;
        files.push(HistoryFile { timeline, contents });
    }
    Ok(files)
}

impl History {
    /// Makes the history of timeline 1, or of one whose file is gone, which PostgreSQL also takes to have no ancestors.
    pub fn without_forks(timeline: Timeline) -> Self {
        Self { timeline, forks: Vec::new() }
    }

    /// Reads a timeline's history from `pg_wal`. A timeline that has no file there has no ancestors.
    pub fn read(wal_dir: &Dir, timeline: Timeline) -> Result<Self> {
        let name = file_name(timeline);
        let cannot_read = |error: io::Error| unreadable(&wal_dir.path().join(&name), error);
        let contents = match wal_dir.read_small(&name) {
            Ok(contents) => contents,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::without_forks(timeline)),
            Err(error) => return Err(cannot_read(error)),
        };
        Self::parse(timeline, &contents)
            .ok_or_else(|| cannot_read(io::Error::other("it is malformed, or has over 10,000 lines")))
    }

    /// Parses the history file of `timeline`. Returns `None` if a line is malformed or the whole is not sound.
    pub fn parse(timeline: Timeline, contents: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(contents);
        let fork_lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        // One line past the limit is enough to show that there are too many.
        let forks = fork_lines.take(MAX_FORKS + 1).map(TimelineFork::parse).collect::<Option<_>>()?;
        let history = Self { timeline, forks };
        history.is_sound().then_some(history)
    }

    /// Whether the timelines ascend, and the number and the positions of the forks are within bounds.
    pub fn is_sound(&self) -> bool {
        let timelines = self.forks.iter().map(|fork| fork.timeline).chain([self.timeline]);
        self.forks.len() <= MAX_FORKS
            && timelines.is_sorted_by(|parent, child| parent < child)
            && self.forks.iter().all(|fork| fork.at < Lsn::BEYOND_REACH)
    }

    /// Returns the history file as PostgreSQL writes it, with a blank line between two forks.
    pub fn text(&self) -> String {
        let lines: Vec<String> = self.forks.iter().map(TimelineFork::line).collect();
        lines.join("\n")
    }

    /// Returns a name that tells this timeline from others with its number, such as `00000002-5f3a9c1e0b7d4a26`.
    pub fn id(&self) -> String {
        let text_digest = digest(&SHA256, self.text().as_bytes());
        format!("{:08X}-{}", self.timeline.0, hex::encode(&text_digest.as_ref()[..ID_DIGEST_BYTES]))
    }

    /// Returns a span for each ancestor, oldest first, and then one for this timeline itself.
    pub fn spans(&self) -> impl DoubleEndedIterator<Item = TimelineSpan> + '_ {
        (0..=self.forks.len()).map(|fork_count| self.span_after(fork_count))
    }

    /// Returns the span that follows the first `fork_count` forks.
    fn span_after(&self, fork_count: usize) -> TimelineSpan {
        let (earlier_forks, later_forks) = self.forks.split_at(fork_count);
        let timeline = later_forks.first().map_or(self.timeline, |fork| fork.timeline);
        // A recovery may stop before the start of the timeline that it follows, so a later fork can lie earlier.
        let end = later_forks.iter().map(|fork| fork.at).min().unwrap_or(Lsn::MAX);
        TimelineSpan { history: Self { timeline, forks: earlier_forks.to_vec() }, end }
    }

    /// Returns the span that holds the byte at `position`.
    pub fn span_at(&self, position: Lsn) -> TimelineSpan {
        let holding_span = self.spans().find(|span| position < span.end);
        holding_span.unwrap_or_else(|| TimelineSpan { history: self.clone(), end: Lsn::MAX })
    }

    /// Whether all the WAL of `other` up to `end` is this history's too.
    pub fn includes_wal_of(&self, other: &Self, end: Lsn) -> bool {
        self.spans().any(|span| span.history == *other && end <= span.end)
    }
}

impl TimelineFork {
    /// Parses a timeline, a position and an optional reason, with blanks between them.
    fn parse(line: &str) -> Option<Self> {
        let (timeline, rest) = line.split_once(char::is_whitespace)?;
        let rest = rest.trim_start();
        let (position, reason) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        Some(Self {
            timeline: Timeline(timeline.parse().ok()?),
            at: position.parse().ok()?,
            reason: reason.trim().to_owned(),
        })
    }

    fn line(&self) -> String {
        format!("{}\t{}\t{}\n", self.timeline.0, self.at, self.reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHILD_TEXT: &str = "1\t0/3000158\tno recovery target specified\n\n2\t0/5000000\tat restore point \"a b\"\n";

    fn parse(timeline: u32, text: &str) -> Option<History> {
        History::parse(Timeline(timeline), text.as_bytes())
    }

    #[test]
    fn an_ancestors_identity_follows_from_its_childs_file() {
        let child = parse(4, CHILD_TEXT).unwrap();
        let parent = parse(2, "# note\r\n1  0/3000158 no recovery target specified\r\n").unwrap();
        let namesake = parse(2, "1\t0/3000158\tafter LSN 0/3000100\n").unwrap();

        assert_eq!(child.text(), CHILD_TEXT);
        assert_eq!(child.span_at(Lsn(0x400_0000)).history.id(), parent.id());
        assert!(child.includes_wal_of(&parent, Lsn(0x500_0000)));
        assert!(!child.includes_wal_of(&parent, Lsn(0x500_0008)));
        assert!(!child.includes_wal_of(&namesake, Lsn(0x400_0000)));
    }

    #[test]
    fn a_timeline_cannot_be_its_own_ancestor() {
        assert_eq!(parse(2, CHILD_TEXT), None);
    }
}
