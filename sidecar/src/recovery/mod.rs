//! Point-in-time recovery: getting WAL into the archive, and finding and staging it for a restore.

pub mod choice;
pub mod doubts;
pub mod plan;
pub mod search;
pub mod window;
