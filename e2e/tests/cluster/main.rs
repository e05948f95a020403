//! The chart, the operator and the sidecar on a real cluster, which `e2e/test` starts.

mod apply_to_restore;
mod drills;
mod from_walg;
mod full_node;
mod manual;
mod mistakes;
mod plans;
mod point_in_time;
mod repository;
mod restores;
mod scheduling;
mod sources;
mod tenancy;
mod validation;
mod wal_volume;
