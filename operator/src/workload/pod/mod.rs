//! The parts from which every pod of the operator is made.

pub mod builder;
pub mod container;
pub mod environment;
pub mod expansion;
pub mod identity;
pub mod options;
pub mod scheduling;
pub mod volumes;
