//! The data path of tiptoe and its command line. It knows nothing of Kubernetes.
//!
//! The modules are floors, and none imports from one above it:
//!
//! 1. `commands`, then `walg`
//! 2. `backup`, `restore`, `retention`, `verify`, then `wal`
//! 3. `repository`, then `postgres`
//! 4. `store`, then `disk`
//!
//! The command line and its JSON are the stable interface; these modules are public for tests alone.

pub mod commands;
mod walg;

mod backup;
mod restore;
mod retention;
mod verify;
mod wal;

mod postgres;
mod repository;

#[doc(hidden)]
pub mod disk;
#[doc(hidden)]
pub mod store;

mod environment;
mod error;
mod observer;
mod pem;
mod pipeline;
mod random;
mod rate;
mod runtime;

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod simulation;
