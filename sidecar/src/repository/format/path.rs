//! A path inside a backup: any bytes, but always relative and never climbing.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;

/// Linux's `PATH_MAX`.
pub const MAX_PATH_BYTES: usize = 4096;

/// The empty path is the backed-up directory itself. Paths sort by component, so that a directory
/// is followed at once by all that it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RelPath(Vec<u8>);

impl RelPath {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Option<Self> {
        let path = Self(bytes.into());
        let sound = |part: &[u8]| !matches!(part, b"" | b"." | b"..") && !part.contains(&0);
        (path.0.len() <= MAX_PATH_BYTES && (path.is_root() || path.parts().all(sound))).then_some(path)
    }

    /// For paths that the program itself spells out.
    pub fn known(text: &str) -> Self {
        Self::new(text).expect("a sound path")
    }

    pub fn join(&self, name: &OsStr) -> Option<Self> {
        let separator: &[u8] = if self.is_root() { b"" } else { b"/" };
        Self::new([&self.0, separator, name.as_bytes()].concat())
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(self.parts().next_back().unwrap_or_default())
    }

    /// The bytes before the last slash.
    pub fn parent(&self) -> &[u8] {
        &self.0[..self.0.iter().rposition(|byte| *byte == b'/').unwrap_or(0)]
    }

    fn parts(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0.split(|byte| *byte == b'/')
    }
}

impl Ord for RelPath {
    fn cmp(&self, other: &Self) -> Ordering {
        self.parts().cmp(other.parts())
    }
}

impl PartialOrd for RelPath {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0))
    }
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
