//! The library from which the scenarios in `tests/`, the benchmark and the fault campaign are built.
//!
//! It drives real programs, and whatever goes wrong panics. `e2e/test` installs and starts all that the scenarios
//! need. Where something is missing a scenario fails, and none is ever skipped.
//!
//! | Job | Modules |
//! |---|---|
//! | The product | [`tiptoe`], [`shipper`], [`mount`], [`manual`] |
//! | PostgreSQL | [`postgres`], [`wal_rus`] |
//! | Stores, and faults on the way to them | [`minio`], [`versioned`], [`other_stores`], [`clouds`], [`hop`], [`http`] |
//! | The lab, which is a Kubernetes cluster on this machine | [`kube`], [`node_database`] |
//! | This machine | [`command`], [`files`], [`cgroup`], [`certificates`], [`wait`] |

pub mod certificates;
pub mod cgroup;
pub mod clouds;
pub mod command;
pub mod files;
pub mod hop;
pub mod http;
pub mod kube;
pub mod manual;
pub mod minio;
pub mod mount;
pub mod node_database;
pub mod other_stores;
pub mod postgres;
pub mod shipper;
pub mod tiptoe;
pub mod versioned;
pub mod wait;
pub mod wal_rus;

use std::path::PathBuf;

/// Returns the directory that `e2e/test` has put in the environment variable `name`.
///
/// `TIPTOE_BIN` holds our own binaries, `TIPTOE_TOOLS` the other programs, and `TIPTOE_SCRATCH` temporary files.
pub fn setting(name: &str) -> PathBuf {
    let Some(dir) = std::env::var_os(name) else {
        panic!("{name} is not set: run the tests through e2e/test");
    };
    dir.into()
}

/// Resolves a path that is relative to the top of this project's source tree. The top is not compiled in, since
/// several checkouts share one build cache.
pub fn project(path: &str) -> PathBuf {
    setting("TIPTOE_PROJECT").join(path)
}
