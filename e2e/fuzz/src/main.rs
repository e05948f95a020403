//! Has libFuzzer search for a stream that makes the page transform's decoder panic, or a frame that does not come back.
//!
//! Each input is decoded as a stream. Whatever comes out, even of one that is refused halfway, is then encoded, so the
//! encoder meets both sound pages and nearly sound ones.

#![no_main]

#[path = "../../../sidecar/src/repository/format/encoding/planes/mod.rs"]
mod planes;

use planes::{MAX_GATHERED_WORDS, PlaneDecoder, PlaneEncoder};

/// Frames of one page and of two, and one that ends in a short page.
const FRAME_LENGTHS: [usize; 3] = [8192, 16384, 8200];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [length_choice, words_choice, stream @ ..] = input else { return };
    let mut decoder = PlaneDecoder::default();
    let mut raw = vec![0; FRAME_LENGTHS[usize::from(*length_choice) % FRAME_LENGTHS.len()]];
    decoder.decode(stream, &mut raw);

    let mut encoder = PlaneEncoder::default();
    let Some(own_stream) = encoder.encode(&raw, words_choice % (MAX_GATHERED_WORDS + 1)) else { return };
    let mut decoded = vec![0xee; raw.len()];
    assert_eq!(decoder.decode(own_stream, &mut decoded), Some(()));
    assert!(decoded == raw, "other bytes came back");
});
