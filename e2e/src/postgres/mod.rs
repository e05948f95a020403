//! Real PostgreSQL servers on loopback, which scenarios back up and which judge what is restored.

mod installation;
mod pgbench;
mod realistic;
mod server;

pub use self::installation::{as_owner, bin, hand_to_owner};
pub use self::server::{PASSWORD, Server};
