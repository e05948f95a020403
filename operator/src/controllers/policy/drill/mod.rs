//! A policy's drills. A drill is a Job that restores the latest backup to scratch space and has PostgreSQL check it.

mod decide;
mod judge;
mod reconcile;
#[cfg(test)]
mod tests;

pub use self::decide::DrillDecision;
pub use self::reconcile::{asks_for_drills, list_jobs, reconcile};
