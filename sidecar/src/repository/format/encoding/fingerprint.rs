//! Fingerprints: keyed 64-bit hashes of raw bytes, taken before compression.
//!
//! One pass serves twice: a page's fingerprint proves it intact on restore, and tells a later backup whether it has
//! changed. The key keeps those who write rows from aiming for a collision.

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::host::random;

/// Files are fingerprinted in pages of this size, whatever block size the cluster has.
pub const PAGE_BYTES: usize = 8192;

/// XXH3's secret has 192 bytes, which is this many SHA-256 digests.
const DIGESTS_IN_SECRET: u8 = 6;

/// A full backup and all its incrementals share one key, so that their fingerprints can be compared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FingerprintKey(#[serde(with = "hex")] [u8; 32]);

impl FingerprintKey {
    pub fn generate() -> Self {
        Self(random::bytes())
    }
}

/// Takes fingerprints under one key.
pub struct Fingerprinter {
    secret: Vec<u8>,
}

impl Fingerprinter {
    pub fn new(key: &FingerprintKey) -> Self {
        let mut secret = Vec::new();
        for counter in 0..DIGESTS_IN_SECRET {
            let input = [&key.0[..], &[counter]].concat();
            secret.extend_from_slice(digest(&SHA256, &input).as_ref());
        }
        Self { secret }
    }

    pub fn fingerprint(&self, bytes: &[u8]) -> u64 {
        XxHash3_64::oneshot_with_secret(&self.secret, bytes).expect("192 bytes are a valid secret")
    }

    /// Gives the fingerprint of each page of `bytes`. The last page may be short.
    pub fn fingerprint_pages<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = u64> + 'a {
        bytes.chunks(PAGE_BYTES).map(|page| self.fingerprint(page))
    }
}
