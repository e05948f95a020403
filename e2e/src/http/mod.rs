//! A small HTTP server, with which a scenario plays a faulty proxy in front of a real S3 server, or a credential
//! service. It works on raw bytes, so that it can also break the protocol.

mod gate;
mod message;
mod server;

pub use self::gate::Gate;
pub use self::message::{Reply, Request};
pub use self::server::{serve, serve_on};

const LOOPBACK: &str = "127.0.0.1";
