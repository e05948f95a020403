//! The real repository code, run against a store in memory that crashes, stalls and races it on purpose.

#[cfg(test)]
mod histories;
pub mod store;
pub mod versions;
pub mod world;
#[cfg(test)]
pub(crate) mod year;
