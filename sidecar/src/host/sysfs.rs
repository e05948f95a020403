//! Reads the kernel's small files of numbers under `/sys`.

use std::path::Path;

/// Returns the numbers that the file starts with. A word such as `max` or `-1` ends them, and a missing file has none.
pub fn read_numbers(file: &Path) -> Vec<u64> {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    text.split_whitespace().map_while(|word| word.parse().ok()).collect()
}
