//! The governor: it watches the database during a backup, and sheds or adds reader threads to suit it.
//!
//! The `sampler` times probes, which are trivial queries on a connection of their own. The `policy` decides from each
//! sample how many readers may work, and the `pace` makes them wait accordingly. The `control_loop` joins the three.

mod control_loop;
mod histogram;
pub mod pace;
mod policy;
mod sampler;
#[cfg(test)]
mod tests;

pub use self::control_loop::{Governor, ProbeLatencies};
pub use self::policy::GovernorBudget;
