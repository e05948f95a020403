//! A private PostgreSQL server on a restored directory.
//!
//! It has settings of its own, so it acts on nothing that its source did, and it takes no connection but through a
//! socket in a private directory unless it is asked to. It gets none of this process's environment or privileges.

pub mod private_server;
mod process;
pub mod programs;
pub mod session;
pub mod settings;

use crate::reporting::error::{Failure, Reason};

/// The failure of the private server, or of a program that works with it.
pub fn server_failed(message: impl Into<String>, hint: impl Into<String>) -> Failure {
    Failure::new(Reason::ServerFailed, message, hint)
}
