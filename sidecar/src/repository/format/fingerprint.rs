//! Keyed 64-bit hashes, taken before compression.
//!
//! One pass serves twice: a page's fingerprint proves it intact on restore, and tells a later
//! backup whether it changed. The key keeps those who write rows from aiming for a collision.

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::host::random;

/// The unit of fingerprints, whatever block size the cluster has.
pub const PAGE_BYTES: usize = 8192;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FingerprintKey(#[serde(with = "hex")] [u8; 32]);

impl FingerprintKey {
    pub fn generate() -> Self {
        Self(random::bytes())
    }
}

pub struct Fingerprinter {
    secret: Vec<u8>,
}

impl Fingerprinter {
    pub fn new(key: &FingerprintKey) -> Self {
        let block = |counter: u8| digest(&SHA256, &[&key.0[..], &[counter]].concat()).as_ref().to_vec();
        Self { secret: (0..6).flat_map(block).collect() }
    }

    pub fn of(&self, bytes: &[u8]) -> u64 {
        XxHash3_64::oneshot_with_secret(&self.secret, bytes).expect("192 bytes are a valid secret")
    }

    pub fn of_pages<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = u64> + 'a {
        bytes.chunks(PAGE_BYTES).map(|page| self.of(page))
    }
}
