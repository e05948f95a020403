//! A policy's WAL shipping. A shipper is a pod beside one database that stores its WAL as it is written.
//!
//! `reports` learns how each shipper is doing, and `decide` says what follows from that: which pods to create and delete
//! (`replacement`), what is wrong (`problems`), and which times can be restored to (`windows`).

mod decide;
mod problems;
mod reconcile;
mod replacement;
mod reports;
mod shipper;
#[cfg(test)]
mod tests;
mod windows;

pub use self::decide::{ShippingDecision, WalGap};
pub use self::reconcile::reconcile;
pub use self::reports::ReportReader;
