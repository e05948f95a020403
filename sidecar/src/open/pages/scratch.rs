//! Reaching the files of the scratch directory, in which a mount keeps all that it has fetched and been given.
//!
//! This process may be root while the directory belongs to the database's user. So no path is followed through a link,
//! or out of the directory. Paths are relative, and are those that the mount shows: until the directory is filled,
//! `pg_control` lies under another name, so that PostgreSQL cannot start on the holes.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{RwLock, RwLockReadGuard};

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::postgres::on_disk::control;
use crate::restore::files::deferred::{FILL_RECORD_PATH, PAGE_MAP_PATH, WITHHELD_CONTROL_PATH};

/// The mount does not show these.
const OWN_FILES: [&str; 3] = [FILL_RECORD_PATH, PAGE_MAP_PATH, WITHHELD_CONTROL_PATH];

pub struct Scratch {
    /// This is absolute, and free of links.
    pub path: PathBuf,
    root: File,
    /// Where `pg_control` lies on disk.
    control_path: RwLock<&'static str>,
}

/// A name in a directory, which stays right for as long as this is held.
pub struct Place<'a> {
    pub parent: OwnedFd,
    pub name: OsString,
    _control_stays: Option<RwLockReadGuard<'a, &'static str>>,
}

/// One name in a directory.
pub struct Listed {
    pub name: OsString,
    pub file_type: FileType,
}

impl Scratch {
    pub fn open(path: &Path) -> io::Result<Self> {
        let is_withheld = path.join(WITHHELD_CONTROL_PATH).try_exists().unwrap_or(false);
        let control_path = if is_withheld { WITHHELD_CONTROL_PATH } else { control::PATH };
        Ok(Self { path: path.canonicalize()?, root: File::open(path)?, control_path: RwLock::new(control_path) })
    }

    /// Opens the directory that holds `path`. The top directory is `.` in itself.
    pub fn locate(&self, path: &Path) -> io::Result<Place<'_>> {
        if OWN_FILES.iter().any(|own| path == Path::new(own)) {
            return Err(Errno::NOENT.into());
        }
        let is_control = path == Path::new(control::PATH);
        let control_path = is_control.then(|| self.control_path.read().expect("no panic holds this lock"));
        let on_disk = control_path.as_ref().map_or(path, |control_path| Path::new(**control_path));
        let parent = self.open_beneath(on_disk.parent().unwrap_or(on_disk), OFlags::PATH | OFlags::DIRECTORY)?;
        let name = on_disk.file_name().unwrap_or(".".as_ref()).to_owned();
        Ok(Place { parent, name, _control_stays: control_path })
    }

    fn open_beneath(&self, on_disk: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        Ok(fs::openat2(&self.root, Path::new(".").join(on_disk), flags | OFlags::CLOEXEC, Mode::empty(), resolve)?)
    }

    /// Opens what is at `path`. A link is opened only with `O_PATH`, and then as itself.
    pub fn open_file(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let place = self.locate(path)?;
        // Without `O_NONBLOCK`, a named pipe would keep this waiting.
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
        Ok(fs::openat(&place.parent, &place.name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    /// Lists a directory as the mount shows it, with `.` and `..`.
    pub fn list(&self, path: &Path) -> io::Result<Vec<Listed>> {
        let mut names = Vec::new();
        for entry in Dir::new(self.open_beneath(path, OFlags::DIRECTORY)?)? {
            let entry = entry?;
            let name = OsString::from_vec(entry.file_name().to_bytes().to_vec());
            let child = path.join(&name);
            if child == Path::new(WITHHELD_CONTROL_PATH) {
                names.push(Listed { name: "pg_control".into(), file_type: FileType::RegularFile });
            } else if OWN_FILES.iter().all(|own| child != Path::new(own)) {
                names.push(Listed { name, file_type: entry.file_type() });
            }
        }
        Ok(names)
    }

    /// Makes the names in a directory durable.
    pub fn sync_directory(&self, path: &Path) -> io::Result<()> {
        File::from(self.open_beneath(path, OFlags::DIRECTORY)?).sync_all()
    }

    /// Makes durable all that has been written to the file system that holds the directory.
    pub fn sync_file_system(&self) -> io::Result<()> {
        Ok(fs::syncfs(&self.root)?)
    }

    pub fn usage(&self) -> io::Result<fs::StatVfs> {
        Ok(fs::fstatvfs(&self.root)?)
    }

    /// Makes this an ordinary directory. Every page must be present, and durable.
    pub fn declare_filled(&self) -> io::Result<()> {
        let mut control_path = self.control_path.write().expect("no panic holds this lock");
        if *control_path == WITHHELD_CONTROL_PATH {
            let global = File::from(self.open_beneath(Path::new("global"), OFlags::DIRECTORY)?);
            let name_of = |path| Path::new(path).file_name().expect("it names a file");
            fs::renameat(&global, name_of(WITHHELD_CONTROL_PATH), &global, name_of(control::PATH))?;
            *control_path = control::PATH;
            global.sync_all()?;
        }
        match fs::unlinkat(&self.root, PAGE_MAP_PATH, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => self.root.sync_all(),
            Err(error) => Err(error.into()),
        }
    }
}
