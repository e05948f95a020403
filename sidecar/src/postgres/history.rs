//! Timeline history files.

use std::ffi::OsStr;

use super::lsn::{Lsn, Timeline};

/// The timeline that a file named like `00000002.history` describes.
pub fn timeline_of(name: &OsStr) -> Option<Timeline> {
    let digits = name.to_str()?.strip_suffix(".history").filter(|digits| digits.len() == 8)?;
    u32::from_str_radix(digits, 16).ok().map(Timeline)
}

/// The parent that the file's own timeline forked from, and where: its last line.
pub fn fork(contents: &[u8]) -> Option<(Timeline, Lsn)> {
    let text = String::from_utf8_lossy(contents);
    let line = text.lines().map(str::trim).rfind(|line| !line.is_empty() && !line.starts_with('#'))?;
    let mut fields = line.split_whitespace();
    Some((Timeline(fields.next()?.parse().ok()?), fields.next()?.parse().ok()?))
}
