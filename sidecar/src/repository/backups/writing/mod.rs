//! Storing the objects of one attempt at a backup (a run): its packs of data and its index.
//!
//! The writers encode objects and put them on a queue, from which background threads upload them.

pub mod index_writer;
pub mod pack_writer;
pub mod run;
pub mod uploads;
