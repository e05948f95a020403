//! The three controllers, and what they share. Each observes, decides without a client, applies and reports.

pub mod admission;
pub mod backup;
pub mod context;
pub mod policy;
pub mod restore;
pub mod run;
