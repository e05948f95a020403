//! Logging in to PostgreSQL as libpq would, from the usual `PG*` variables.

mod connect;
mod passfile;
mod problem;
mod settings;
mod tls;

pub(super) use self::connect::{DatabaseConnection, describe_error};
pub use self::settings::{Login, is_configured};
