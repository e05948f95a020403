//! Letting tiptoe stand in for wal-g in existing scripts, with wal-g's commands and settings.
//!
//! `launch` runs before the command line is parsed. It has `settings` translate the environment variables, and
//! `scripts` rewrite the command.

pub mod launch;
mod names;
pub(super) mod scripts;
pub mod settings;
