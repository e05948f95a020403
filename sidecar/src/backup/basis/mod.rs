//! What a backup builds on.

pub mod changes;
pub mod foundation;
pub mod parent;
