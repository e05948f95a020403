//! The bounds of a plan's figures, and the check that a user's settings lie within them.

use super::figures::PlanError;
use super::inputs::Settings;
use crate::size::{KIB, MIB};

/// The size of PostgreSQL's pages. A read is always whole pages.
pub const PAGE_BYTES: u64 = 8 * KIB;
pub const MAX_READ_SIZE_BYTES: u64 = 256 * MIB;
pub const MIN_PART_SIZE_BYTES: u64 = 5 * MIB;
pub const MAX_PART_SIZE_BYTES: u64 = 64 * MIB;
/// The most readers, uploaders or downloads.
pub const MAX_THREADS: u32 = 512;

pub fn check_settings(settings: &Settings) -> Result<(), PlanError> {
    if let Some(bytes) = settings.read_size_bytes {
        check_read_size(bytes)?;
    }
    if let Some(bytes) = settings.part_size_bytes {
        check_part_size(bytes)?;
    }
    check_thread_count("readers", settings.readers)?;
    check_thread_count("uploaders", settings.uploaders)?;
    check_thread_count("downloads", settings.downloads)
}

fn check_read_size(bytes: u64) -> Result<(), PlanError> {
    let is_in_range = (PAGE_BYTES..=MAX_READ_SIZE_BYTES).contains(&bytes);
    if is_in_range && bytes.is_multiple_of(PAGE_BYTES) {
        return Ok(());
    }
    Err(PlanError {
        problem: format!("a read size of {bytes} bytes cannot be used"),
        hint: "choose a multiple of 8KiB up to 256MiB, such as 4MiB".to_owned(),
    })
}

fn check_part_size(bytes: u64) -> Result<(), PlanError> {
    if (MIN_PART_SIZE_BYTES..=MAX_PART_SIZE_BYTES).contains(&bytes) {
        return Ok(());
    }
    Err(PlanError {
        problem: format!("a part size of {bytes} bytes cannot be used"),
        hint: "choose 5MiB to 64MiB".to_owned(),
    })
}

fn check_thread_count(kind: &str, count: Option<u32>) -> Result<(), PlanError> {
    let Some(count) = count else { return Ok(()) };
    if (1..=MAX_THREADS).contains(&count) {
        return Ok(());
    }
    Err(PlanError { problem: format!("{count} {kind} cannot be used"), hint: "choose 1 to 512".to_owned() })
}
