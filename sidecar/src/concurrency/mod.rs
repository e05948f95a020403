//! Spreading work over threads, and limiting its rate.

pub mod pipeline;
pub mod rate;
pub mod runtime;
