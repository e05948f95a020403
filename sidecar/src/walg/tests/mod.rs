//! Tests of planning a recovery from wal-g's backups, of restoring them, of choosing between them and tiptoe's, and of
//! translating wal-g's commands and settings.

mod command_line;
mod fixture;
mod recovery;
mod restore;
mod restore_order;
