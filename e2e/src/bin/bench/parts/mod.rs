//! The parts of the benchmark. Each is one experiment, whose function `run` returns its tables.

mod aged_archive;
pub mod ageing;
pub mod copy;
mod database;
pub mod estimate;
pub mod eviction;
pub mod full;
pub mod growth;
pub mod incremental;
pub mod open;
pub mod operator;
pub mod quiet;
pub mod repository;
pub mod rotation;
pub mod saturation;
pub mod stall;
pub mod traffic;
pub mod wal;

pub use self::database::build_database;
