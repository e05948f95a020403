//! The FUSE protocol: each request goes to `operations`, and its outcome becomes the reply.
//!
//! Nothing changes the files except through the mount, so the kernel may cache all that it has seen. It keeps no dirty
//! pages: a write reaches the scratch directory before it returns. Hard links and extended attributes are refused.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use fuser::{
    BsdFileFlags, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo, KernelConfig,
    LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory, ReplyEmpty,
    ReplyEntry, ReplyOpen, ReplyStatfs, ReplyWrite, Request, TimeOrNow, WriteFlags,
};
use rustix::fs::{self, FallocateFlags};

use super::attributes::AttributeChange;
use super::operations::MountedDirectory;

const CACHE_TIME: Duration = Duration::from_secs(60);
const FILE_FLAGS: FopenFlags = FopenFlags::FOPEN_KEEP_CACHE.union(FopenFlags::FOPEN_NOFLUSH);
/// The kernel sends most reads in the background, and by default only 12 at a time.
const MAX_BACKGROUND_REQUESTS: u16 = 256;
const MAX_WRITE_BYTES: u32 = 1 << 20;
/// A listing gives this for each name, which tells a reader to ask if it needs the number.
const UNKNOWN_INODE: INodeNo = INodeNo(0xFFFF_FFFF);

fn send_entry(reply: ReplyEntry, outcome: io::Result<FileAttr>) {
    match outcome {
        Ok(attributes) => reply.entry(&CACHE_TIME, &attributes, Generation(0)),
        Err(error) => reply.error(error.into()),
    }
}

fn send_attributes(reply: ReplyAttr, outcome: io::Result<FileAttr>) {
    match outcome {
        Ok(attributes) => reply.attr(&CACHE_TIME, &attributes),
        Err(error) => reply.error(error.into()),
    }
}

fn send_data(reply: ReplyData, outcome: io::Result<Vec<u8>>) {
    match outcome {
        Ok(data) => reply.data(&data),
        Err(error) => reply.error(error.into()),
    }
}

fn send_handle(reply: ReplyOpen, flags: FopenFlags, outcome: io::Result<FileHandle>) {
    match outcome {
        Ok(handle) => reply.opened(handle, flags),
        Err(error) => reply.error(error.into()),
    }
}

fn send_empty(reply: ReplyEmpty, outcome: io::Result<()>) {
    match outcome {
        Ok(()) => reply.ok(),
        Err(error) => reply.error(error.into()),
    }
}

impl Filesystem for MountedDirectory {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // A kernel that refuses either keeps its own value, which is only slower.
        config.set_max_background(MAX_BACKGROUND_REQUESTS).ok();
        config.set_max_write(MAX_WRITE_BYTES).ok();
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        send_entry(reply, self.path_in(parent, name).and_then(|path| self.look_up(&path)));
    }

    fn forget(&self, _: &Request, number: INodeNo, lookups: u64) {
        self.forget_inode(number, lookups);
    }

    fn getattr(&self, _: &Request, number: INodeNo, handle: Option<FileHandle>, reply: ReplyAttr) {
        send_attributes(reply, self.attributes(number, handle));
    }

    fn setattr(
        &self,
        _: &Request,
        number: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        bytes: Option<u64>,
        _accessed: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _changed: Option<SystemTime>,
        handle: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        send_attributes(reply, self.change(number, handle, &AttributeChange { mode, uid, gid, bytes, modified }));
    }

    fn readlink(&self, _: &Request, number: INodeNo, reply: ReplyData) {
        send_data(reply, self.read_link(number).map(|target| target.as_os_str().as_bytes().to_vec()));
    }

    fn mkdir(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        send_entry(reply, self.path_in(parent, name).and_then(|path| self.make_directory(&path, mode & !umask, owner)));
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        send_empty(reply, self.path_in(parent, name).and_then(|path| self.remove_file(&path)));
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        send_empty(reply, self.path_in(parent, name).and_then(|path| self.remove_directory(&path)));
    }

    fn symlink(&self, _: &Request, parent: INodeNo, name: &OsStr, target: &Path, owner: Owner, reply: ReplyEntry) {
        send_entry(reply, self.path_in(parent, name).and_then(|path| self.make_link(&path, target, owner)));
    }

    fn rename(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let flags = fs::RenameFlags::from_bits_retain(flags.bits());
        let rename = || self.move_entry(&self.path_in(parent, name)?, &self.path_in(new_parent, new_name)?, flags);
        send_empty(reply, rename());
    }

    fn open(&self, _: &Request, number: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        send_handle(reply, FILE_FLAGS, self.open_file(number, flags.0));
    }

    fn create(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        _flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        match self.path_in(parent, name).and_then(|path| self.create_file(&path, mode & !umask, owner)) {
            Ok((attributes, handle)) => reply.created(&CACHE_TIME, &attributes, Generation(0), handle, FILE_FLAGS),
            Err(error) => reply.error(error.into()),
        }
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let Ok(file) = self.file(handle) else { return reply.error(Errno::EBADF) };
        let bytes = offset..offset + u64::from(size);
        if self.directory.announce_read(&file, &bytes) {
            return send_data(reply, self.directory.read(&file, bytes));
        }
        let directory = self.directory.clone();
        self.run_waiting(move || send_data(reply, directory.read(&file, bytes)));
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        match self.file(handle).and_then(|file| self.directory.write(&file, offset, data)) {
            Ok(()) => reply.written(data.len() as u32),
            Err(error) => reply.error(error.into()),
        }
    }

    /// Only the plain form is served, which changes no contents.
    fn fallocate(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        bytes: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        if mode != 0 {
            return reply.error(Errno::EOPNOTSUPP);
        }
        let allocate = || Ok(fs::fallocate(&self.file(handle)?.file, FallocateFlags::empty(), offset, bytes)?);
        send_empty(reply, allocate());
    }

    fn fsync(&self, _: &Request, _: INodeNo, handle: FileHandle, _only_data: bool, reply: ReplyEmpty) {
        send_empty(reply, self.file(handle).and_then(|file| self.directory.sync(&file)));
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.close(handle);
        reply.ok();
    }

    fn opendir(&self, _: &Request, number: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        send_handle(reply, FopenFlags::empty(), self.open_directory(number));
    }

    fn readdir(&self, _: &Request, _: INodeNo, handle: FileHandle, offset: u64, mut reply: ReplyDirectory) {
        let Ok(listing) = self.listing(handle) else { return reply.error(Errno::EBADF) };
        for (next_offset, listed) in (1..).zip(listing.iter()).skip(offset as usize) {
            let kind = match listed.file_type {
                fs::FileType::Directory => FileType::Directory,
                fs::FileType::Symlink => FileType::Symlink,
                _ => FileType::RegularFile,
            };
            let is_full = reply.add(UNKNOWN_INODE, next_offset, kind, &listed.name);
            if is_full {
                break;
            }
        }
        reply.ok();
    }

    fn releasedir(&self, _: &Request, _: INodeNo, handle: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.close(handle);
        reply.ok();
    }

    fn fsyncdir(&self, _: &Request, number: INodeNo, _: FileHandle, _only_data: bool, reply: ReplyEmpty) {
        send_empty(reply, self.path_of(number).and_then(|path| self.directory.sync_directory(&path)));
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        match self.directory.scratch.usage() {
            Ok(usage) => reply.statfs(
                usage.f_blocks,
                usage.f_bfree,
                usage.f_bavail,
                usage.f_files,
                usage.f_ffree,
                usage.f_bsize as u32,
                usage.f_namemax as u32,
                usage.f_frsize as u32,
            ),
            Err(error) => reply.error(error.into()),
        }
    }
}
