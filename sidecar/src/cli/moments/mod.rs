//! The commands that open a moment without restoring it first.

pub mod extract;
pub mod history;
pub mod mount;
pub mod open;
mod options;
pub mod serve;
mod serving;
mod shell;
