//! Turning the tar archives of one of wal-g's backups into files, or only reading them to check that this would work.
//!
//! `layer` unpacks a whole backup, and checks the result against its `file_list`. `tar_archive` unpacks one archive,
//! `output_file` writes one file, and `increment` parses the changed pages of a file.

mod file_list;
mod increment;
pub mod layer;
pub mod output_file;
pub mod tar_archive;
