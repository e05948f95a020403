//! Compressing a file's frames by way of the page transform, where that pays.
//!
//! How many words of each tuple are worth gathering depends on the table's columns, which a backup does not know. So now
//! and then this tries the choices on a few pages, and keeps the best for the frames that follow.

use super::codec::{Codec, EncodedFrame};
use super::fingerprint::PAGE_BYTES;
use super::planes::{MAX_GATHERED_WORDS, PlaneEncoder};
use crate::reporting::error::{Failure, Reason, Result};

/// The choices that are tried, in words. With none, the transform is left out.
const CHOICES: [u8; 14] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, MAX_GATHERED_WORDS];
/// A file starts with this choice, which covers a heap tuple's header and most index tuples.
const FIRST_CHOICE: u8 = 4;
/// A trial costs as much as three frames, so a smaller file gets none.
const FRAMES_BEFORE_TRIAL: u64 = 3;
const FRAMES_BETWEEN_TRIALS: u64 = 256;
const TRIAL_BYTES: usize = 4 * PAGE_BYTES;
/// One frame in this many is decoded again, and so is each that follows a trial.
const FRAMES_BETWEEN_CHECKS: u64 = 32;

/// One thread's compressor.
pub struct PageCompressor {
    /// This compresses what the transform gives, and the frames that it leaves alone.
    codec: Codec,
    encoder: PlaneEncoder,
    gathered_words: u8,
    frames_of_file: u64,
    frames_in_all: u64,
    decoded: Vec<u8>,
}

impl PageCompressor {
    pub fn new(codec: Codec) -> Self {
        Self {
            codec,
            encoder: PlaneEncoder::default(),
            gathered_words: FIRST_CHOICE,
            frames_of_file: 0,
            frames_in_all: 0,
            decoded: Vec::new(),
        }
    }

    /// Forgets what suited the frames so far.
    pub fn start_file(&mut self) {
        self.gathered_words = FIRST_CHOICE;
        self.frames_of_file = 0;
    }

    /// Works as [`Codec::compress`] does. It fails only if a frame that it checks does not decode to `raw`.
    pub fn compress(&mut self, raw: &[u8], out: &mut [u8]) -> Result<EncodedFrame> {
        let is_trial_due = self.frames_of_file % FRAMES_BETWEEN_TRIALS == FRAMES_BEFORE_TRIAL;
        let is_check_due = is_trial_due || self.frames_in_all.is_multiple_of(FRAMES_BETWEEN_CHECKS);
        self.frames_of_file += 1;
        self.frames_in_all += 1;
        if is_trial_due {
            self.try_choices(&raw[..raw.len().min(TRIAL_BYTES)], out);
        }
        let encoded = self.compress_gathering(self.gathered_words, raw, out);
        if is_check_due {
            self.check(encoded.codec, &out[..encoded.stored_bytes], raw)?;
        }
        Ok(encoded)
    }

    /// Takes the choice that stores `sample` in the fewest bytes. Pages without tuples say nothing of those to come.
    fn try_choices(&mut self, sample: &[u8], out: &mut [u8]) {
        if self.encoder.encode(sample, 1).is_none() {
            return;
        }
        let best = CHOICES.into_iter().min_by_key(|words| self.compress_gathering(*words, sample, out).stored_bytes);
        self.gathered_words = best.expect("there are choices");
    }

    fn compress_gathering(&mut self, words: u8, raw: &[u8], out: &mut [u8]) -> EncodedFrame {
        if words > 0
            && let Some(stream) = self.encoder.encode(raw, words)
            && let Some(encoded) = self.codec.compress_stream(stream, raw.len(), out)
        {
            return encoded;
        }
        self.codec.compress(raw, out)
    }

    /// Most frames are not checked, so one that is wrong must end the whole backup.
    fn check(&mut self, codec: Codec, stored: &[u8], raw: &[u8]) -> Result<()> {
        self.decoded.resize(raw.len(), 0);
        if codec.decompress(stored, &mut self.decoded).is_ok() && self.decoded == raw {
            return Ok(());
        }
        let message = "a frame that was just encoded does not decode to its pages, so no backup was stored";
        let hint = "test this machine's memory; if that is sound, report a bug, and meanwhile back up with \
                    --no-page-transform (tuning.pageTransform: false in a policy)";
        Err(Failure::new(Reason::WriteFailed, message, hint))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::pages::{page_of, rows};

    fn frame_of(row: impl Fn(u64) -> Vec<u8>) -> Vec<u8> {
        (0..16).flat_map(|page| page_of(&rows(page * 50, 50, &row))).collect()
    }

    /// Compresses the frame until a trial has taken place, and returns how it is stored then.
    fn settle(compressor: &mut PageCompressor, raw: &[u8]) -> EncodedFrame {
        let mut out = vec![0; Codec::max_encoded_bytes(raw.len())];
        compressor.start_file();
        (0..=FRAMES_BEFORE_TRIAL).map(|_| compressor.compress(raw, &mut out).unwrap()).last().unwrap()
    }

    #[test]
    fn a_trial_finds_the_fixed_columns_and_leaves_the_transform_out_where_it_does_not_pay() {
        let compressor = &mut PageCompressor::new(Codec::Lz4);
        let scramble =
            |n: u64| n.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(17).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word =
            |n: u64| (0..8).flat_map(|part| scramble(scramble(n) % 5 * 8 + part).to_le_bytes()).collect::<Vec<_>>();
        let counters = |n: u64| (1..=6).flat_map(|column| (n * column).to_le_bytes()).collect::<Vec<_>>();

        let mixed = settle(compressor, &frame_of(|n| [counters(n), word(n)].concat()));
        assert_eq!((mixed.codec, compressor.gathered_words), (Codec::Planes, 6));
        assert_eq!(settle(compressor, &frame_of(|n| word(n % 3)[..8].to_vec())[1..]).codec, Codec::Lz4);

        // Here the same bytes come back at another place in each tuple, and gathering any of them breaks the match.
        let ring: Vec<u8> = (0..20).flat_map(|part| scramble(part).to_le_bytes()).collect();
        let ring_from = |n: u64| ring.iter().cycle().skip((800 - n as usize) * 136).take(136).copied().collect();
        assert_eq!(settle(compressor, &frame_of(ring_from)).codec, Codec::Lz4);
        assert_eq!(compressor.gathered_words, 0);
    }

    #[test]
    fn the_check_refuses_any_changed_byte() {
        let compressor = &mut PageCompressor::new(Codec::Lz4);
        let raw = page_of(&rows(0, 50, |n| (n * n * n).to_le_bytes().to_vec()));
        let mut stored = vec![0; Codec::max_encoded_bytes(raw.len())];
        let EncodedFrame { codec, stored_bytes } = compressor.compress(&raw, &mut stored).unwrap();
        for position in (0..raw.len()).step_by(97) {
            let mut other = raw.clone();
            other[position] ^= 1;
            assert_eq!(
                compressor.check(codec, &stored[..stored_bytes], &other).unwrap_err().reason,
                Reason::WriteFailed
            );
        }
        assert!(compressor.check(codec, &stored[..stored_bytes - 1], &raw).is_err());
    }
}
