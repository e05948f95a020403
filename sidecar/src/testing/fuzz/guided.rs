//! The targets that `e2e/fuzz` runs under `cargo fuzz`. Each takes the bytes that libFuzzer has chosen.

use super::PARSERS;
use super::mutator::Mutator;
use crate::repository::format::encoding::planes::{MAX_GATHERED_WORDS, PlaneDecoder, PlaneEncoder};

/// The one target whose input is used as it is. The input of the others decides how a sample is mutated.
const PAGE_TRANSFORM: &str = "page_transform";

/// These are the lengths of a frame of one page, of two, and of one that ends in a short page.
const FRAME_LENGTHS: [usize; 3] = [8192, 16384, 8200];

pub type Target = Box<dyn FnMut(&[u8])>;

pub fn target_names() -> impl Iterator<Item = &'static str> {
    PARSERS.iter().map(|(name, _)| *name).chain([PAGE_TRANSFORM])
}

/// Prepares the target with this name, if there is one.
pub fn prepare_target(name: &str) -> Option<Target> {
    if name == PAGE_TRANSFORM {
        return Some(Box::new(decode_and_encode));
    }
    let (_, prepare_case) = PARSERS.iter().find(|(parser, _)| *parser == name)?;
    let mut case = prepare_case();
    Some(Box::new(move |input| {
        case(&mut Mutator::scripted(input));
    }))
}

/// Decodes the input as a stream of the page transform. Whatever comes out, even of a stream that is refused halfway,
/// must survive being encoded and decoded again. So the encoder meets both sound pages and nearly sound ones.
fn decode_and_encode(input: &[u8]) {
    let [length_choice, words_choice, stream @ ..] = input else { return };
    let mut decoder = PlaneDecoder::default();
    let mut raw = vec![0; FRAME_LENGTHS[usize::from(*length_choice) % FRAME_LENGTHS.len()]];
    decoder.decode(stream, &mut raw);

    let mut encoder = PlaneEncoder::default();
    let Some(own_stream) = encoder.encode(&raw, words_choice % (MAX_GATHERED_WORDS + 1)) else { return };
    let mut decoded = vec![0xee; raw.len()];
    assert_eq!(decoder.decode(own_stream, &mut decoded), Some(()));
    assert!(decoded == raw, "other bytes came back");
}
