//! The page transform, which rearranges a frame of PostgreSQL's pages so that it compresses better.
//!
//! The same byte of neighbouring tuples usually belongs to the same column, and so varies little. The transform gathers
//! the first words of all tuples into *planes*, one for each byte position, and leaves their *tails* as they are. It
//! needs no schema, and is lossless on any bytes. `docs/format.md` specifies its output, which is called a *stream*.

mod column;
mod decoder;
mod encoder;
mod page;
mod plane;
#[cfg(test)]
mod tests;

pub use self::decoder::PlaneDecoder;
pub use self::encoder::PlaneEncoder;

/// Tuples start and end on multiples of this, which is PostgreSQL's `MAXALIGN`.
const WORD_BYTES: usize = 8;
/// At most this many words of each tuple are gathered.
pub const MAX_GATHERED_WORDS: u8 = 32;
