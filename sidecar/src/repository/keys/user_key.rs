//! The user's encryption key, read from a file or a Secret.
//!
//! It is never stored, and encrypts only the random data keys that encrypt the repository. Editors and shells add line
//! ends and byte order marks to a key that is text, and none of those may change which key it is.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use crate::reporting::error::{Failure, Reason, Result};
use crate::repository::format::encoding::cipher::{Cipher, derive};

const MIN_KEY_BYTES: usize = 16;
const MAX_KEY_BYTES: usize = 4096;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// A key that the user has given. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq)]
pub struct UserKey(Vec<u8>);

/// The keys that a process was given. Both are absent for a repository that is not encrypted.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct UserKeys {
    pub current: Option<UserKey>,
    /// This serves to read, and to move the repository to the current key.
    pub previous: Option<UserKey>,
}

impl UserKey {
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_if_present(path)?.ok_or_else(|| unusable_key_file(path, "it is missing or empty"))
    }

    /// `None` if the file is missing, or holds nothing but white space.
    pub fn read_if_present(path: &Path) -> Result<Option<Self>> {
        let bytes = match read_key_file(path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(unusable_key_file(path, error)),
        };
        if bytes.trim_ascii().is_empty() {
            return Ok(None);
        }
        let key = Self::parse(&bytes).map_err(|cause| unusable_key_file(path, cause))?;
        Ok(Some(key))
    }

    /// Text loses the blanks, line ends and byte order mark around it. Other bytes count as they are. The error says
    /// what is wrong with the key.
    pub fn parse(bytes: &[u8]) -> std::result::Result<Self, String> {
        let is_utf16 = matches!(bytes, [0xFF, 0xFE, _, 0, _, 0, ..] | [0xFE, 0xFF, 0, _, 0, _, ..]);
        if is_utf16 {
            return Err("it is saved as UTF-16; save it as UTF-8".into());
        }
        let key = match std::str::from_utf8(bytes) {
            Ok(text) => text.trim_start_matches(BYTE_ORDER_MARK).trim().as_bytes(),
            Err(_) => bytes,
        };
        // The upper limit counts the untrimmed bytes, since a longer file has not been read to its end.
        if key.len() < MIN_KEY_BYTES || bytes.len() > MAX_KEY_BYTES {
            return Err(format!("a key has {MIN_KEY_BYTES} to {MAX_KEY_BYTES} bytes"));
        }
        Ok(Self(key.to_vec()))
    }

    /// A name that tells keys apart, and gives nothing away about a random one.
    pub fn id(&self) -> String {
        hex::encode(&derive(&self.0, "id")[..8])
    }

    pub(super) fn cipher(&self, purpose: &str) -> Cipher {
        Cipher::new(&self.0, purpose)
    }
}

/// Reads at most one byte more than a key may have, which is enough to tell that a file is too long.
fn read_key_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_KEY_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn unusable_key_file(path: &Path, cause: impl Display) -> Failure {
    Failure::new(
        Reason::KeyMissing,
        format!("cannot use the key file {}: {cause}", path.display()),
        "make a key with `openssl rand -hex 32`, and keep a copy: without it no backup can be read",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id_of(bytes: &[u8]) -> std::result::Result<String, String> {
        UserKey::parse(bytes).map(|key| key.id())
    }

    #[test]
    fn the_way_a_text_key_was_saved_does_not_matter() {
        for text in ["0123456789abcdef\n", "\u{feff}0123456789abcdef\r\n", " 0123456789abcdef\n\n"] {
            assert_eq!(id_of(text.as_bytes()), id_of(b"0123456789abcdef"), "{text:?}");
        }
    }

    #[test]
    fn every_byte_of_a_binary_key_counts() {
        assert_ne!(id_of(&[[0xFF; 16], [b'\n'; 16]].concat()), id_of(&[0xFF; 16]));
    }

    #[test]
    fn a_short_key_and_one_in_utf16_are_refused() {
        assert!(id_of(b"hunter2\n").unwrap_err().contains("16 to 4096"));
        assert!(id_of(b"\xFF\xFE0\x001\x002\x003\x004\x005\x006\x007\x00").unwrap_err().contains("UTF-16"));
    }
}
