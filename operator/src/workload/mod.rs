//! The Jobs and pods that the operator makes. Each runs the *sidecar*, which is the `tiptoe` program.
//!
//! Nothing here calls the API server. No user's object can set an image, a command, a volume or a security context.

mod access;
pub mod backup;
pub mod drill;
mod job;
mod labels;
mod pod;
pub mod restore;
pub mod shipper;
#[cfg(test)]
mod tests;
