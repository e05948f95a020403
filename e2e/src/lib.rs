//! What the scenarios in `tests/` are built from. `e2e/test` installs and starts all that they need;
//! where something is missing a scenario fails, and none is ever skipped.

pub mod certificates;
pub mod cgroup;
pub mod command;
pub mod files;
pub mod hop;
pub mod http;
pub mod kube;
pub mod manual;
pub mod minio;
pub mod node_database;
pub mod other_stores;
pub mod postgres;
pub mod shipper;
pub mod tiptoe;
pub mod wait;
pub mod wal_rus;

use std::path::PathBuf;

/// A directory that `e2e/test` names in the environment.
pub fn setting(name: &str) -> PathBuf {
    std::env::var_os(name).unwrap_or_else(|| panic!("{name} is not set: run the tests through e2e/test")).into()
}

/// A path from the top of the repository.
pub fn project(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}
