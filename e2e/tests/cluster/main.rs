//! The chart, the operator and the sidecar on a real cluster, which `e2e/test` starts.

mod apply_to_restore;
mod full_node;
mod mistakes;
mod plans;
mod repository;
mod scheduling;
mod sources;
mod validation;
mod wal_volume;
