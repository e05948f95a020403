//! Adding pieces, the objects of the WAL archive, beside any number of other writers.

mod overlaps;
mod pending;
mod piece_writer;

pub use self::piece_writer::{PiecePurpose, PieceWriter};

// FORWARDERS
#[deprecated(note = "use PiecePurpose")]
pub type Purpose = PiecePurpose;
#[deprecated(note = "use archive::MergeableBlock")]
pub type Mergeable = super::MergeableBlock;
