//! Adding pieces, the objects of the WAL archive, beside any number of other writers.

mod overlaps;
mod pending;
mod piece_writer;

pub use self::piece_writer::{PiecePurpose, PieceWriter};
