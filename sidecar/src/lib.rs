//! The data path of tiptoe and its command line. It knows nothing of Kubernetes.
//!
//! The modules are listed from the top down, and each uses only those below it. The command line and its JSON are the
//! stable interface. `store` and `host` are public only so that tests can run against real stores.

pub mod cli;

mod open;
mod walg;

mod restore;

mod archiving;
mod backup;
mod copy;
mod retention;
mod shipping;
mod verify;

mod recovery;
mod source;

mod repository;

mod postgres;
#[doc(hidden)]
pub mod store;

#[doc(hidden)]
pub mod host;

mod concurrency;
mod environment;

mod reporting;

#[cfg(any(test, feature = "fuzz-targets"))]
#[cfg_attr(not(test), expect(dead_code, reason = "the fuzz targets use only part of what the tests share"))]
mod testing;

#[cfg(feature = "fuzz-targets")]
#[doc(hidden)]
pub use testing::fuzz::guided as fuzz_targets;
