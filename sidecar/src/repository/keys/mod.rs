//! The keys that encrypt a repository.

pub mod keyring;
pub mod user_key;
