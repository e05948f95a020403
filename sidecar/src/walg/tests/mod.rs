//! Tables of tests for planning a recovery from wal-g's backups, for choosing between those and tiptoe's, and for
//! translating wal-g's commands and settings.

mod command_line;
mod fixture;
mod recovery;
mod restore_order;
