//! One attempt at a Backup, a Restore or a drill. Each attempt is a Job with one pod, watched until it has a result.

pub mod jobs;
pub mod judge;
pub mod log;
pub mod observe;
pub mod obstacle;
#[cfg(test)]
mod tests;
