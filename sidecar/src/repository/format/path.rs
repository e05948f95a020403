//! Paths inside a backup.
//!
//! A path may hold any bytes but NUL. It is always relative and has no `.` or `..`, so that no stored path can lead a
//! restore outside its directory.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;

/// This is Linux's `PATH_MAX`.
pub const MAX_PATH_BYTES: usize = 4096;

/// A path relative to the backed-up directory, which itself has the empty path.
///
/// Paths sort by component, so that a directory is followed at once by all that it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RelPath(Vec<u8>);

impl RelPath {
    /// Returns `None` if the path is too long, or has a component that is not a plain name.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Option<Self> {
        let path = Self(bytes.into());
        if path.0.len() > MAX_PATH_BYTES {
            return None;
        }
        let stays_inside = path.is_root() || path.components().all(is_plain_name);
        stays_inside.then_some(path)
    }

    /// Makes a path that the program itself spells out, and panics if it is not valid.
    pub fn known(text: &str) -> Self {
        Self::new(text).expect("a sound path")
    }

    /// Returns `None` if the result would not be a valid path.
    pub fn join(&self, name: &OsStr) -> Option<Self> {
        let separator: &[u8] = if self.is_root() { b"" } else { b"/" };
        Self::new([&self.0, separator, name.as_bytes()].concat())
    }

    /// Whether this is the backed-up directory itself.
    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Returns the last component.
    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(self.components().next_back().unwrap_or_default())
    }

    /// Returns the bytes before the last slash, or none if there is no slash.
    pub fn parent(&self) -> &[u8] {
        let last_slash = self.0.iter().rposition(|byte| *byte == b'/');
        &self.0[..last_slash.unwrap_or(0)]
    }

    fn components(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0.split(|byte| *byte == b'/')
    }
}

fn is_plain_name(component: &[u8]) -> bool {
    !matches!(component, b"" | b"." | b"..") && !component.contains(&0)
}

impl Ord for RelPath {
    fn cmp(&self, other: &Self) -> Ordering {
        self.components().cmp(other.components())
    }
}

impl PartialOrd for RelPath {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for RelPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&String::from_utf8_lossy(&self.0))
    }
}

/// A byte of a file in a backup. Positions sort as an index lists them: by path, and then by offset.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FilePosition {
    pub path: RelPath,
    pub offset: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leads_outside() {
        for text in ["/etc", "..", "a/../../b", "a//b", "a/", "./a", "a\0b"] {
            assert_eq!(RelPath::new(text), None, "{text:?}");
        }
    }

    #[test]
    fn a_directorys_contents_sort_before_its_longer_named_sibling() {
        assert!(["", "a", "a/z", "a.b", "b"].map(RelPath::known).is_sorted());
    }
}
