//! Everything that tiptoe knows of wal-g: its repositories, which are only ever read, its settings and its commands.
//!
//! Only `commands` uses this module. `docs/from-wal-g.md` describes it for users.

mod archives;
pub mod catalog;
pub mod coexistence;
pub mod export;
mod increment;
pub mod launch;
pub mod log;
mod object;
pub mod recovery;
pub mod restore;
mod scripts;
pub mod settings;
pub mod verify;
