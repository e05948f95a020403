//! AES-256-GCM under a key that serves one purpose alone.
//!
//! Every purpose holds a random value that is never used again, such as a run's ID. Within it, the nonce is
//! where the bytes are stored. So no nonce repeats, and bytes that were moved do not open.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};

pub const NAME: &str = "aes-256-gcm";
pub const TAG_BYTES: usize = 16;

/// HKDF-SHA-256.
pub fn derive(secret: &[u8], purpose: &str) -> [u8; 32] {
    let (mut key, info) = ([0; 32], [purpose.as_bytes()]);
    let extracted = Salt::new(HKDF_SHA256, b"tiptoe").extract(secret);
    extracted.expand(&info, HKDF_SHA256).and_then(|output| output.fill(&mut key)).expect("32 bytes can be derived");
    key
}

/// An object's number in its run, and an offset in that object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slot {
    pub object: u32,
    pub offset: u32,
}

impl Slot {
    fn nonce(self) -> Nonce {
        let mut nonce = [0; 12];
        nonce[..4].copy_from_slice(&self.object.to_le_bytes());
        nonce[4..8].copy_from_slice(&self.offset.to_le_bytes());
        Nonce::assume_unique_for_key(nonce)
    }
}

pub struct Cipher(LessSafeKey);

impl Cipher {
    pub fn new(secret: &[u8], purpose: &str) -> Self {
        Self(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &derive(secret, purpose)).expect("the key has 32 bytes")))
    }

    /// Encrypts the first `len` bytes of `buffer` in place, puts the tag after them, and returns the new length.
    pub fn seal(&self, slot: Slot, buffer: &mut [u8], len: usize) -> usize {
        let tag = self.0.seal_in_place_separate_tag(slot.nonce(), Aad::empty(), &mut buffer[..len]);
        buffer[len..][..TAG_BYTES].copy_from_slice(tag.expect("frames are far below GCM's limit").as_ref());
        len + TAG_BYTES
    }

    /// `None` if the bytes were changed or moved, or the key is another.
    pub fn open<'a>(&self, slot: Slot, sealed: &[u8], scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let (body, tag) = sealed.split_at(sealed.len().checked_sub(TAG_BYTES)?);
        scratch.resize(scratch.len().max(body.len()), 0);
        let plain = &mut scratch[..body.len()];
        self.0.open_separate_gather(slot.nonce(), Aad::empty(), body, tag, plain).ok()?;
        Some(plain)
    }

    /// For a cipher that seals nothing else.
    pub fn seal_once(self, plain: &[u8]) -> Vec<u8> {
        let mut sealed = [plain, &[0; TAG_BYTES]].concat();
        self.seal(Slot::default(), &mut sealed, plain.len());
        sealed
    }

    pub fn open_once(self, sealed: &[u8]) -> Option<Vec<u8>> {
        self.open(Slot::default(), sealed, &mut Vec::new()).map(<[u8]>::to_vec)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_open_only_where_and_for_what_they_were_sealed() {
        let (slot, mut buffer, mut scratch) = (Slot { object: 3, offset: 70 }, [7; 40], Vec::new());
        Cipher::new(b"secret", "run a").seal(slot, &mut buffer, 24);
        assert_eq!(Cipher::new(b"secret", "run a").open(slot, &buffer, &mut scratch), Some(&[7; 24][..]));
        for (secret, purpose, slot) in [
            (b"secreT", "run a", slot),
            (b"secret", "run b", slot),
            (b"secret", "run a", Slot { object: 4, ..slot }),
            (b"secret", "run a", Slot { offset: 0, ..slot }),
        ] {
            assert_eq!(Cipher::new(secret, purpose).open(slot, &buffer, &mut scratch), None);
        }
    }
}
