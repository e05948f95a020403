//! A directory whose files are filled from a backup as they are read. Nothing here knows of FUSE.
//!
//! The files lie in a *scratch directory*. A *deferred* file starts there as a hole of the right length. A page of it is
//! *present* once the scratch file has the truth about it, because it was fetched, overwritten or cut off. A page never
//! stops being present.
//!
//! | File | Job |
//! |---|---|
//! | `directory` | The operations on names and open files |
//! | `deferred_file` | Which pages of one file are present, and fetching the others |
//! | `read_ahead` | Fetching what will probably be read next |
//! | `source` | Finding pages in the backup |
//! | `page_map` | Keeping the present pages across a crash |
//! | `scratch` | Reaching files without following links |

pub mod deferred_file;
pub mod directory;
pub mod page_map;
pub mod page_set;
pub mod read_ahead;
pub mod scratch;
pub mod source;

use std::sync::{Mutex, MutexGuard};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic holds this lock")
}
