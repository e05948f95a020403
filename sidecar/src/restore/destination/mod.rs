//! The destination of a restore: the data directory that is restored into, and its tablespaces' directories.
//!
//! `directories` checks and claims them all, and `tree` then makes what lies inside them. The other files each serve
//! one of those two steps.

pub mod attributes;
pub mod claim;
pub mod delta;
pub mod directories;
pub mod leftovers;
pub mod real_path;
pub mod space;
pub mod tablespaces;
pub mod tree;
