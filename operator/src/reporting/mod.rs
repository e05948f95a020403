//! What the operator tells users in status and Events. Nothing here talks to the cluster.

pub mod clock;
pub mod conditions;
pub mod convert;
pub mod health;
pub mod problem;
pub mod reason;
