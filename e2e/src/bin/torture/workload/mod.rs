//! The writes that the database takes throughout a campaign, and the record of what its rows must therefore be.

mod ledger;
mod writer;

pub use self::ledger::{Commit, Ledger, RowState};
pub use self::writer::Writer;

/// Creates the table `items`, the function `step()` that changes it, and the table `progress` that counts the steps.
pub const SCHEMA: &str = include_str!("schema.sql");
