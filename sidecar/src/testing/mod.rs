//! Tests that span the whole crate: the simulations and the fuzzers.

pub mod fuzz;
pub mod pages;
pub mod simulation;
