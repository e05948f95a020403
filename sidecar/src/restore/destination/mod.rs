//! The directories that a restore writes to.

pub mod attributes;
pub mod claim;
pub mod delta;
pub mod directories;
pub mod leftovers;
pub mod space;
pub mod tablespaces;
pub mod tree;
