//! The keys that encrypt a repository.
//!
//! - The *user's key* comes from a file or a Secret, and is never stored.
//! - A *data key* is random, and encrypts what the repository holds.
//! - A *wrapping* is an object that holds one data key, encrypted with one user's key. So changing the user's key
//!   rewrites only the wrappings.

pub mod keyring;
mod renewal;
mod rotation;
pub mod user_key;
pub mod wrapping;
