//! What the operator tells users in status and Events.

pub mod clock;
pub mod problem;
pub mod status;
