//! Reading the files of the source, and storing the pages that the repository lacks.
//!
//! `walk` finds the files, and `tasks` cuts them into slices. `known_pages` looks up what the repository holds of each
//! slice. A `reader` then reads the slice, verifies its `checksums`, and stores its `changed_pages`. `copy` runs all of
//! this, and writes the index of the files. `measure` walks the source without reading it.

mod buffers;
mod changed_pages;
mod checksums;
pub mod copy;
mod known_pages;
pub mod measure;
mod read_ahead;
mod reader;
mod tasks;
pub mod walk;
