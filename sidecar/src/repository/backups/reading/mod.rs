//! Reading a backup: "these bytes of this file". Restore, verify and export all read through this folder.
//!
//! A file's pages are stored in *frames*, which are compressed one by one and lie back to back in objects called
//! *packs*. Reading a range of a file takes four steps:
//!
//! 1. [`resolver::Resolver`] finds the frames that hold the range's pages, through the indexes of the whole chain.
//! 2. [`pack_range::PackRange`] joins frames that lie close together in a pack, so that one request fetches them.
//! 3. [`stored_files::StoredFiles::fetch_range`] makes that request, and gives a [`pack_range::FetchedRange`].
//! 4. [`page_buffer::PageBuffer::place_pages`] decodes a frame, checks it, and copies the wanted pages into place.
//!
//! [`stored_files::StoredFiles::read_file`] takes all four steps, and any number of threads may call it at once. No
//! byte is handed out before its fingerprint has matched.

mod entries;
mod file_bytes;
pub mod index_cache;
pub mod index_reader;
pub mod pack_range;
pub mod page_buffer;
pub mod resolver;
pub mod stored_files;
#[cfg(test)]
mod tests;
pub mod wanted_frame;
