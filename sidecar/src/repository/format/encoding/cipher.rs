//! Encryption with AES-256-GCM, under a key that serves one purpose alone.
//!
//! A *purpose* is a text from which a key is derived. Every purpose holds a random value that is never used again, such
//! as the ID of a run (one attempt at a backup). Within a purpose, the nonce is the position at which the bytes are
//! stored. So no nonce repeats, and bytes that were moved do not open.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};

/// The name by which an encrypted repository declares this cipher.
pub const NAME: &str = "aes-256-gcm";
/// Sealing appends an authentication tag of this length.
pub const TAG_BYTES: usize = 16;

/// Derives the key for `purpose` from `secret`, by HKDF-SHA-256.
pub fn derive(secret: &[u8], purpose: &str) -> [u8; 32] {
    let info = [purpose.as_bytes()];
    let extracted = Salt::new(HKDF_SHA256, b"tiptoe").extract(secret);
    let expanded = extracted.expand(&info, HKDF_SHA256).expect("32 bytes can be derived");
    let mut key = [0; 32];
    expanded.fill(&mut key).expect("32 bytes can be derived");
    key
}

/// Where sealed bytes are stored, which is also their nonce.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ObjectPosition {
    /// The object's number among those that share a purpose.
    pub object: u32,
    /// The offset in that object, in bytes.
    pub offset: u32,
}

impl ObjectPosition {
    fn nonce(self) -> Nonce {
        let mut nonce = [0; 12];
        nonce[..4].copy_from_slice(&self.object.to_le_bytes());
        nonce[4..8].copy_from_slice(&self.offset.to_le_bytes());
        Nonce::assume_unique_for_key(nonce)
    }
}

/// Seals and opens bytes with the key of one purpose.
pub struct Cipher {
    key: LessSafeKey,
}

impl Cipher {
    pub fn new(secret: &[u8], purpose: &str) -> Self {
        let key = UnboundKey::new(&AES_256_GCM, &derive(secret, purpose)).expect("the key has 32 bytes");
        Self { key: LessSafeKey::new(key) }
    }

    /// Encrypts the first `len` bytes of `buffer` in place, puts the tag after them, and returns the new length.
    pub fn seal(&self, position: ObjectPosition, buffer: &mut [u8], len: usize) -> usize {
        let tag = self
            .key
            .seal_in_place_separate_tag(position.nonce(), Aad::empty(), &mut buffer[..len])
            .expect("frames are far below GCM's limit");
        buffer[len..][..TAG_BYTES].copy_from_slice(tag.as_ref());
        len + TAG_BYTES
    }

    /// Decrypts `sealed` into `scratch`. Returns `None` if the bytes were changed or moved, or have another key.
    pub fn open<'a>(&self, position: ObjectPosition, sealed: &[u8], scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let body_bytes = sealed.len().checked_sub(TAG_BYTES)?;
        let (body, tag) = sealed.split_at(body_bytes);
        if scratch.len() < body_bytes {
            scratch.resize(body_bytes, 0);
        }
        let plain = &mut scratch[..body_bytes];
        self.key.open_separate_gather(position.nonce(), Aad::empty(), body, tag, plain).ok()?;
        Some(plain)
    }

    /// Seals the only message of this purpose. It consumes the cipher, since a second message would repeat the nonce.
    pub fn seal_once(self, plain: &[u8]) -> Vec<u8> {
        let mut sealed = [plain, &[0; TAG_BYTES]].concat();
        self.seal(ObjectPosition::default(), &mut sealed, plain.len());
        sealed
    }

    /// Opens what [`Self::seal_once`] sealed.
    pub fn open_once(self, sealed: &[u8]) -> Option<Vec<u8>> {
        let mut scratch = Vec::new();
        let plain = self.open(ObjectPosition::default(), sealed, &mut scratch)?;
        Some(plain.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_open_only_where_and_for_what_they_were_sealed() {
        let position = ObjectPosition { object: 3, offset: 70 };
        let mut sealed = [7; 40];
        let mut scratch = Vec::new();
        Cipher::new(b"secret", "run a").seal(position, &mut sealed, 24);

        assert_eq!(Cipher::new(b"secret", "run a").open(position, &sealed, &mut scratch), Some(&[7; 24][..]));
        for (secret, purpose, position) in [
            (b"secreT", "run a", position),
            (b"secret", "run b", position),
            (b"secret", "run a", ObjectPosition { object: 4, ..position }),
            (b"secret", "run a", ObjectPosition { offset: 0, ..position }),
        ] {
            assert_eq!(Cipher::new(secret, purpose).open(position, &sealed, &mut scratch), None);
        }
    }
}
