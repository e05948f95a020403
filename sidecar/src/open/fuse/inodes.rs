//! The numbers by which the kernel knows a mount's files, and the path that each stands for.
//!
//! The kernel counts how often it has been given a number, and says so when it forgets it. Numbers are never reused.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use fuser::INodeNo;

pub struct Inodes {
    by_number: HashMap<INodeNo, Inode>,
    by_path: BTreeMap<PathBuf, INodeNo>,
    last_number: u64,
}

struct Inode {
    /// This is `None` once the file has lost its name.
    path: Option<PathBuf>,
    lookups: u64,
}

impl Inodes {
    /// The top directory has the empty path, and is never forgotten.
    pub fn new() -> Self {
        Self {
            by_number: HashMap::from([(INodeNo::ROOT, Inode { path: Some(PathBuf::new()), lookups: u64::MAX })]),
            by_path: BTreeMap::from([(PathBuf::new(), INodeNo::ROOT)]),
            last_number: INodeNo::ROOT.0,
        }
    }

    pub fn path_of(&self, number: INodeNo) -> Option<&Path> {
        self.by_number.get(&number)?.path.as_deref()
    }

    /// Returns the number of `path`, which the caller is about to give to the kernel.
    pub fn look_up(&mut self, path: &Path) -> INodeNo {
        let number = *self.by_path.entry(path.to_owned()).or_insert_with(|| {
            self.last_number += 1;
            INodeNo(self.last_number)
        });
        let inode = self.by_number.entry(number).or_insert_with(|| Inode { path: Some(path.to_owned()), lookups: 0 });
        inode.lookups = inode.lookups.saturating_add(1);
        number
    }

    pub fn forget(&mut self, number: INodeNo, lookups: u64) {
        let Some(inode) = self.by_number.get_mut(&number) else { return };
        inode.lookups = inode.lookups.saturating_sub(lookups);
        if inode.lookups == 0
            && let Some(Inode { path: Some(path), .. }) = self.by_number.remove(&number)
        {
            self.by_path.remove(&path);
        }
    }

    /// Notes that what was at `path` has lost its name.
    pub fn remove(&mut self, path: &Path) {
        if let Some(number) = self.by_path.remove(path) {
            self.set_path(number, None);
        }
    }

    /// Notes that what was at or beneath `from` has moved to `to`.
    pub fn rename(&mut self, from: &Path, to: &Path) {
        self.remove(to);
        let beneath = self.by_path.range(from.to_owned()..).take_while(|(path, _)| path.starts_with(from));
        let moved: Vec<_> = beneath.map(|(path, number)| (path.clone(), *number)).collect();
        for (old_path, number) in moved {
            let new_path: PathBuf =
                to.components().chain(old_path.components().skip(from.components().count())).collect();
            self.by_path.remove(&old_path);
            self.by_path.insert(new_path.clone(), number);
            self.set_path(number, Some(new_path));
        }
    }

    fn set_path(&mut self, number: INodeNo, path: Option<PathBuf>) {
        if let Some(inode) = self.by_number.get_mut(&number) {
            inode.path = path;
        }
    }
}
