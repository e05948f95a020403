//! How raw bytes become stored bytes: they are fingerprinted, then compressed, and then encrypted.

pub mod cipher;
pub mod codec;
pub mod coder;
pub mod fingerprint;
pub mod page_compressor;
pub mod planes;
