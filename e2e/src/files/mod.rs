//! Files for scenarios: where they live, what they hold, and how much of them is in the page cache.

mod contents;
mod fragile;
mod page_cache;
mod scratch;

pub use self::contents::{assert_same_tree, beneath, noise, overwrite, replace};
pub use self::page_cache::{cached_bytes, evict};
pub use self::scratch::{Scratch, SmallVolume};
pub use fragile::FragileVolume;
