//! What a restored cluster needs beyond its files, so that PostgreSQL starts on it.

pub mod added;
pub mod cluster;
pub mod configuration;
pub mod replay;
pub mod staging;
