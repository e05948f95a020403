//! The SDK's client: its options, building it, and building it anew when keys or certificates are rotated.

mod build;
mod http;
mod options;
mod role;
mod rotation;

pub use self::build::checks_whole_objects;
pub use self::options::{ARCHIVE_CLASSES, S3Options};
pub use self::rotation::RotatingClient;
