//! Reading the files of the source, and storing the pages that the repository lacks.

pub mod baseline;
pub mod changed_pages;
pub mod checksums;
pub mod copy;
pub mod survey;
pub mod tasks;
pub mod walk;
