//! Measures what a database feels of a backup: its queries' latency, and the fate of a cached table that nobody uses.

mod experiment;
mod trial;

pub use self::experiment::run;
