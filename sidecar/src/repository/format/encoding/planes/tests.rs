//! The transform is lossless on any bytes, and its stream is the one that `docs/format.md` specifies.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::testing::pages::{page_of, rows};

/// Asserts that the frame comes back, and returns whether it was transformed at all.
fn survives(raw: &[u8], gathered_words: u8) -> bool {
    let mut encoder = PlaneEncoder::default();
    let Some(stream) = encoder.encode(raw, gathered_words) else { return false };
    let mut decoded = vec![0xee; raw.len()];
    assert_eq!(PlaneDecoder::default().decode(stream, &mut decoded), Some(()));
    assert!(decoded == raw, "other bytes came back");
    true
}

/// Tuples whose bytes count up and vary within so many bits, so that planes of every kind and width occur.
fn tuples() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let noise = vec(vec(any::<u8>(), 0..70), 1..60);
    (noise, 0..=8u32, any::<u8>(), 0..3u8).prop_map(|(mut tuples, bits, base, step)| {
        for (position, tuple) in tuples.iter_mut().enumerate() {
            let expected = base.wrapping_add(step.wrapping_mul(position as u8));
            tuple.iter_mut().for_each(|byte| *byte = expected.wrapping_add((u32::from(*byte) % (1 << bits)) as u8));
        }
        tuples
    })
}

/// A page whose line pointers are in any order, and of which some bytes, mostly among those, may be overwritten.
fn page() -> impl Strategy<Value = Vec<u8>> {
    let place = prop_oneof![12..18usize, 24..120usize, 0..8192usize];
    (tuples(), vec(any::<[prop::sample::Index; 2]>(), 0..4), vec((place, any::<u8>()), 0..3)).prop_map(
        |(tuples, swaps, changes)| {
            let mut page = page_of(&tuples);
            let pointers = &mut page[24..].as_chunks_mut::<4>().0[..tuples.len()];
            for [first, second] in swaps {
                pointers.swap(first.index(tuples.len()), second.index(tuples.len()));
            }
            for (place, byte) in changes {
                page[place] = byte;
            }
            page
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_frame_comes_back(pages in vec(page(), 1..4), tail in vec(any::<u8>(), 0..40), words in 0..=MAX_GATHERED_WORDS) {
        let sound_page = page_of(&[vec![1]]);
        prop_assert!(survives(&[sound_page, pages.concat(), tail].concat(), words));
    }
}

#[test]
fn only_a_page_whose_tuples_fill_their_space_exactly_is_taken_apart() {
    let sound = page_of(&rows(0, 3, |n| vec![n as u8; 16]));
    let with_second_pointer = |offset: u32, length: u32| {
        let mut page = sound.clone();
        page[28..32].copy_from_slice(&(offset | 1 << 15 | length << 17).to_le_bytes());
        page
    };
    assert!(survives(&with_second_pointer(8160, 9), 2));
    for (what, offset, length) in [
        ("a gap", 8160, 8),
        ("an overlap", 8160, 24),
        ("the same tuple twice", 8176, 16),
        ("an unaligned start", 8161, 15),
        ("a start past the page", 8160 + 8192, 16),
        ("a length past the page", 8160, 0x7fff),
    ] {
        assert!(!survives(&with_second_pointer(offset, length), 2), "{what}");
    }
    assert!(!survives(&[0; 8192], 2) && !survives(&sound[..8191], 2) && !survives(&[], 2));
}

#[test]
fn any_byte_of_padding_comes_back_whether_it_lies_in_a_plane_or_a_tail() {
    for length in 9..16 {
        for place in 8192 - 16 + length..8192 {
            let mut page = page_of(&rows(0, 3, |_| vec![1; length]));
            page[place] = 0x80;
            assert!((0..=2).all(|gathered_words| survives(&page, gathered_words)));
        }
    }
}

#[test]
fn the_fullest_pages_come_back() {
    assert!(survives(&page_of(&rows(0, 700, |n| vec![n as u8])), MAX_GATHERED_WORDS));
    assert!(survives(&page_of(&[vec![7; 8160]]), MAX_GATHERED_WORDS));
    assert!(survives(&page_of(&rows(0, 2100, |n| vec![1; usize::from(n == 0)])), 1));
}

/// This is the example in `docs/format.md`.
#[test]
fn the_stream_is_as_specified() {
    let page = page_of(&rows(0, 3, |n| vec![[0, 10, 26][n as usize], [3, 0, 2][n as usize], 7, 7, 7, 7, 7, 7, b'x']));
    let pointers = [0, 0, 0, 0, 0, 9, 0, 0x40, 0, 1, 0, 0, 0, 0, 0, 0];
    let first_words = [0x83, 0, 0x8a, 8, 2, 2, 0, 0x0b, 0, 7, 0, 7, 0, 7, 0, 7, 0, 7, 0, 7];
    let expected = [&[1, 1], &page[..24], &pointers, &first_words, b"xxx"].concat();
    assert_eq!(PlaneEncoder::default().encode(&page, 1).unwrap(), expected);
}
