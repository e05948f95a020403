//! The user's encryption key, as key files and Secrets really deliver it.

use std::io::{ErrorKind, Read};
use std::path::Path;

use crate::reporting::error::{Failure, Reason, Result};
use crate::repository::format::cipher::{Cipher, derive};

const KEY_BYTES: std::ops::RangeInclusive<usize> = 16..=4096;
const HINT: &str = "make a key with `openssl rand -hex 32`, and keep a copy: without it no backup can be read";

#[derive(Clone, PartialEq, Eq)]
pub struct UserKey(Vec<u8>);

/// The previous key serves to read, and to move the repository to the current one.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct UserKeys {
    pub current: Option<UserKey>,
    pub previous: Option<UserKey>,
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::KeyMissing, format!("cannot use the key file {}: {cause}", path.display()), HINT)
}

impl UserKey {
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_if_present(path)?.ok_or_else(|| unusable(path, "it is missing or empty"))
    }

    pub fn read_if_present(path: &Path) -> Result<Option<Self>> {
        let (mut bytes, limit) = (Vec::new(), *KEY_BYTES.end() as u64 + 1);
        match std::fs::File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(unusable(path, error)),
            _ if bytes.trim_ascii().is_empty() => Ok(None),
            _ => Self::parse(&bytes).map(Some).map_err(|cause| unusable(path, cause)),
        }
    }

    /// Text loses the blanks, line ends and byte order mark around it. Other bytes count as they are.
    pub fn parse(bytes: &[u8]) -> std::result::Result<Self, String> {
        let is_utf16 = matches!(bytes, [0xFF, 0xFE, _, 0, _, 0, ..] | [0xFE, 0xFF, 0, _, 0, _, ..]);
        if is_utf16 {
            return Err("it is saved as UTF-16; save it as UTF-8".into());
        }
        let key =
            std::str::from_utf8(bytes).map_or(bytes, |text| text.trim_start_matches('\u{feff}').trim().as_bytes());
        if !KEY_BYTES.contains(&key.len()) || bytes.len() > *KEY_BYTES.end() {
            return Err(format!("a key has {} to {} bytes", KEY_BYTES.start(), KEY_BYTES.end()));
        }
        Ok(Self(key.to_vec()))
    }

    /// Tells keys apart, and gives nothing away about a random one.
    pub fn id(&self) -> String {
        hex::encode(&derive(&self.0, "id")[..8])
    }

    pub(crate) fn cipher(&self, purpose: &str) -> Cipher {
        Cipher::new(&self.0, purpose)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_way_a_key_was_saved_does_not_matter() {
        let id = |bytes: &[u8]| UserKey::parse(bytes).map(|key| key.id());
        for text in ["0123456789abcdef\n", "\u{feff}0123456789abcdef\r\n", " 0123456789abcdef\n\n"] {
            assert_eq!(id(text.as_bytes()), id(b"0123456789abcdef"), "{text:?}");
        }
        assert_ne!(id(&[[0xFF; 16], [b'\n'; 16]].concat()), id(&[0xFF; 16]));
        assert!(id(b"hunter2\n").unwrap_err().contains("16 to 4096"));
        assert!(id(b"\xFF\xFE0\x001\x002\x003\x004\x005\x006\x007\x00").unwrap_err().contains("UTF-16"));
    }
}
