//! What stored bytes mean. Nothing here reads or writes a store.

pub mod cipher;
pub mod codec;
pub mod coder;
pub mod fingerprint;
pub mod frame;
pub mod manifest;
pub mod names;
pub mod path;
pub mod record;
pub mod run_report;
