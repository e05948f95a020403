//! What a mount does for each request of the kernel's, by inode numbers and handles. `filesystem` sends the replies.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use crossbeam_channel::{Sender, unbounded};
use fuser::{FileAttr, FileHandle, INodeNo, Owner};
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, RenameFlags, Uid};
use rustix::io::Errno;

use super::attributes::{AttributeChange, attributes_of};
use super::inodes::Inodes;
use crate::open::pages::directory::{LazyDirectory, OpenFile};
use crate::open::pages::scratch::Listed;

/// This many reads can wait for the store at once.
const WAITING_THREADS: usize = 48;
const OWNER_READS_AND_WRITES: u32 = 0o600;

type WaitingWork = Box<dyn FnOnce() + Send>;

pub struct MountedDirectory {
    pub directory: Arc<LazyDirectory>,
    /// If there is one, every file appears to belong to this user and group.
    pub shown_owner: Option<Owner>,
    mount_point: PathBuf,
    tables: Mutex<Tables>,
    /// Reads that must wait for the store go here, so that they hold up nothing that need not.
    waiting_work: Sender<WaitingWork>,
}

struct Tables {
    inodes: Inodes,
    files: HashMap<FileHandle, OpenInode>,
    /// What each open directory held when it was opened.
    listings: HashMap<FileHandle, Arc<Vec<Listed>>>,
    last_handle: u64,
}

struct OpenInode {
    number: INodeNo,
    file: Arc<OpenFile>,
}

impl Tables {
    fn new_handle(&mut self) -> FileHandle {
        self.last_handle += 1;
        FileHandle(self.last_handle)
    }
}

impl MountedDirectory {
    pub fn new(directory: Arc<LazyDirectory>, mount_point: &Path) -> Self {
        let (waiting_work, queued) = unbounded::<WaitingWork>();
        for _ in 0..WAITING_THREADS {
            let queued = queued.clone();
            std::thread::spawn(move || queued.into_iter().for_each(|work| work()));
        }
        let tables = Tables { inodes: Inodes::new(), files: HashMap::new(), listings: HashMap::new(), last_handle: 0 };
        Self {
            directory,
            shown_owner: None,
            mount_point: mount_point.to_owned(),
            tables: Mutex::new(tables),
            waiting_work,
        }
    }

    pub fn run_waiting(&self, work: impl FnOnce() + Send + 'static) {
        self.waiting_work.send(Box::new(work)).expect("the threads outlive the queue");
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().expect("no panic holds this lock")
    }

    pub fn path_of(&self, number: INodeNo) -> io::Result<PathBuf> {
        Ok(self.tables().inodes.path_of(number).ok_or(Errno::NOENT)?.to_owned())
    }

    pub fn path_in(&self, parent: INodeNo, name: &OsStr) -> io::Result<PathBuf> {
        Ok(self.path_of(parent)?.join(name))
    }

    pub fn file(&self, handle: FileHandle) -> io::Result<Arc<OpenFile>> {
        Ok(self.tables().files.get(&handle).ok_or(Errno::BADF)?.file.clone())
    }

    /// Opens the inode. One that has lost its name is reached through someone who still has it open.
    fn reach(&self, number: INodeNo, flags: OFlags) -> io::Result<Arc<OpenFile>> {
        if let Ok(path) = self.path_of(number) {
            return self.directory.open(&path, flags).map(Arc::new);
        }
        let tables = self.tables();
        Ok(tables.files.values().find(|open| open.number == number).ok_or(Errno::NOENT)?.file.clone())
    }

    /// Returns the attributes of `path`, with a number that the kernel now counts as known.
    pub fn look_up(&self, path: &Path) -> io::Result<FileAttr> {
        let file = self.directory.scratch.open_file(path, OFlags::PATH)?;
        attributes_of(&file, self.tables().inodes.look_up(path), self.shown_owner)
    }

    pub fn forget_inode(&self, number: INodeNo, lookups: u64) {
        self.tables().inodes.forget(number, lookups);
    }

    pub fn attributes(&self, number: INodeNo, handle: Option<FileHandle>) -> io::Result<FileAttr> {
        let open = handle.and_then(|handle| self.file(handle).ok());
        let open = open.map_or_else(|| self.reach(number, OFlags::PATH), Ok)?;
        attributes_of(&open.file, number, self.shown_owner)
    }

    pub fn change(
        &self,
        number: INodeNo,
        handle: Option<FileHandle>,
        change: &AttributeChange,
    ) -> io::Result<FileAttr> {
        // Without root, this process could not fill a file that its owner may not write.
        if change.mode.is_some_and(|mode| mode & OWNER_READS_AND_WRITES != OWNER_READS_AND_WRITES) {
            self.directory.complete_all_under(&self.path_of(number)?)?;
        }
        let access = if change.bytes.is_some() { OFlags::WRONLY } else { OFlags::RDONLY };
        let open = handle.map_or_else(|| self.reach(number, access), |handle| self.file(handle))?;
        if let Some(bytes) = change.bytes {
            self.directory.set_len(&open, bytes)?;
        }
        change.apply(&open.file)?;
        attributes_of(&open.file, number, self.shown_owner)
    }

    /// Opens with the access mode alone. The kernel itself appends, truncates and syncs as the other flags ask.
    pub fn open_file(&self, number: INodeNo, flags: i32) -> io::Result<FileHandle> {
        let access = OFlags::from_bits_retain(flags as u32) & OFlags::ACCMODE;
        let file = self.directory.open(&self.path_of(number)?, access)?;
        Ok(self.add_handle(number, file))
    }

    fn add_handle(&self, number: INodeNo, file: OpenFile) -> FileHandle {
        let mut tables = self.tables();
        let handle = tables.new_handle();
        tables.files.insert(handle, OpenInode { number, file: Arc::new(file) });
        handle
    }

    pub fn create_file(&self, path: &Path, mode: u32, owner: Owner) -> io::Result<(FileAttr, FileHandle)> {
        let open = self.directory.open(path, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)?;
        AttributeChange::for_new(mode, owner).apply(&open.file)?;
        let attributes = self.look_up(path)?;
        Ok((attributes, self.add_handle(attributes.ino, open)))
    }

    pub fn close(&self, handle: FileHandle) {
        let mut tables = self.tables();
        tables.listings.remove(&handle);
        let closed = tables.files.remove(&handle);
        // Closing a removed file frees its blocks, which takes too long to do under the lock.
        drop(tables);
        drop(closed);
    }

    pub fn make_directory(&self, path: &Path, mode: u32, owner: Owner) -> io::Result<FileAttr> {
        let place = self.directory.scratch.locate(path)?;
        fs::mkdirat(&place.parent, &place.name, Mode::RWXU)?;
        drop(place);
        AttributeChange::for_new(mode, owner).apply(&self.directory.scratch.open_file(path, OFlags::DIRECTORY)?)?;
        self.look_up(path)
    }

    pub fn make_link(&self, path: &Path, target: &Path, owner: Owner) -> io::Result<FileAttr> {
        let place = self.directory.scratch.locate(path)?;
        fs::symlinkat(target, &place.parent, &place.name)?;
        let AttributeChange { uid, gid, .. } = AttributeChange::for_new(0, owner);
        fs::chownat(
            &place.parent,
            &place.name,
            uid.map(Uid::from_raw),
            gid.map(Gid::from_raw),
            AtFlags::SYMLINK_NOFOLLOW,
        )?;
        drop(place);
        self.look_up(path)
    }

    /// A tablespace's link leads into the scratch directory. Here it must lead into the mount, and never to the holes.
    pub fn read_link(&self, number: INodeNo) -> io::Result<PathBuf> {
        let scratch = &self.directory.scratch;
        let place = scratch.locate(&self.path_of(number)?)?;
        let target = PathBuf::from(OsString::from_vec(fs::readlinkat(&place.parent, &place.name, [])?.into_bytes()));
        Ok(target.strip_prefix(&scratch.path).map_or(target.clone(), |inside| self.mount_point.join(inside)))
    }

    pub fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.directory.unlink(path)?;
        self.tables().inodes.remove(path);
        Ok(())
    }

    pub fn remove_directory(&self, path: &Path) -> io::Result<()> {
        let place = self.directory.scratch.locate(path)?;
        fs::unlinkat(&place.parent, &place.name, AtFlags::REMOVEDIR)?;
        self.tables().inodes.remove(path);
        Ok(())
    }

    pub fn move_entry(&self, from: &Path, to: &Path, flags: RenameFlags) -> io::Result<()> {
        if !RenameFlags::NOREPLACE.contains(flags) {
            return Err(Errno::INVAL.into());
        }
        self.directory.rename(from, to, flags)?;
        self.tables().inodes.rename(from, to);
        Ok(())
    }

    pub fn open_directory(&self, number: INodeNo) -> io::Result<FileHandle> {
        let listing = self.directory.scratch.list(&self.path_of(number)?)?;
        let mut tables = self.tables();
        let handle = tables.new_handle();
        tables.listings.insert(handle, Arc::new(listing));
        Ok(handle)
    }

    pub fn listing(&self, handle: FileHandle) -> io::Result<Arc<Vec<Listed>>> {
        Ok(self.tables().listings.get(&handle).ok_or(Errno::BADF)?.clone())
    }
}
