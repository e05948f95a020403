//! The SDK's client: its options, building it, and building it anew when keys or certificates are rotated.

mod build;
mod options;
mod rotation;

pub use self::options::S3Options;
pub use self::rotation::RotatingClient;
