//! Point-in-time recovery: getting WAL into the archive, and finding and staging it for a restore.

pub mod doubts;
pub mod fetch;
pub mod push;
pub mod recovery;
pub mod search;
pub mod ship;
pub mod staging;
pub mod window;
