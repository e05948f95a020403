//! Open directories, and symbolic links resolved inside a root.
//!
//! The sidecar may be privileged while the database's user controls every name that it reads. So
//! the kernel never follows a link for us: each step is an `openat` with `O_NOFOLLOW` from a
//! directory that is already open, and `/` and `..` stop at the root.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

/// The kernel follows no more links in one path either.
const MAX_LINKS: usize = 40;
/// These flags open one directory, and never a link.
const OPEN_DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
const MAX_SMALL_FILE_BYTES: u64 = 1 << 20;

/// The directory that stands for `/`.
#[derive(Clone)]
pub struct Root(Arc<OwnedFd>);

/// A directory that the resolving of a path has passed through.
struct Ancestor {
    name: OsString,
    fd: OwnedFd,
}

impl Root {
    pub fn open(path: &Path) -> io::Result<Self> {
        let fd = fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self(Arc::new(fd)))
    }

    /// Opens the directory at an absolute path, following links within the root.
    pub fn resolve(&self, path: &Path) -> io::Result<Dir> {
        // The next step is the last of these, so that a link's steps can take the link's place.
        let mut steps_left = steps_last_to_first(path);
        let mut ancestors: Vec<Ancestor> = Vec::new();
        let mut links_followed = 0;
        while let Some(name) = steps_left.pop() {
            match Path::new(&name).components().next() {
                Some(Component::RootDir) => ancestors.clear(),
                Some(Component::ParentDir) => drop(ancestors.pop()),
                Some(Component::Normal(_)) => {
                    let parent = self.innermost(&ancestors);
                    match fs::readlinkat(parent, &name, Vec::new()) {
                        Ok(_) if links_followed == MAX_LINKS => return Err(Errno::LOOP.into()),
                        Ok(target) => {
                            links_followed += 1;
                            steps_left.extend(steps_last_to_first(Path::new(OsStr::from_bytes(target.as_bytes()))));
                        }
                        // This is the answer for anything that is not a link.
                        Err(Errno::INVAL) => {
                            let fd = fs::openat(parent, &name, OPEN_DIRECTORY | OFlags::PATH, Mode::empty())?;
                            ancestors.push(Ancestor { name, fd });
                        }
                        Err(error) => return Err(error.into()),
                    }
                }
                _ => {}
            }
        }
        let fd = fs::openat(self.innermost(&ancestors), ".", OPEN_DIRECTORY, Mode::empty())?;
        let mut path = PathBuf::from("/");
        path.extend(ancestors.iter().map(|ancestor| &ancestor.name));
        Ok(Dir { fd, path, root: self.clone() })
    }

    fn innermost<'a>(&'a self, ancestors: &'a [Ancestor]) -> BorrowedFd<'a> {
        ancestors.last().map_or(self.0.as_fd(), |ancestor| ancestor.fd.as_fd())
    }
}

fn steps_last_to_first(path: &Path) -> Vec<OsString> {
    path.components().rev().map(|component| component.as_os_str().to_owned()).collect()
}

/// An open directory inside a [`Root`].
pub struct Dir {
    fd: OwnedFd,
    path: PathBuf,
    root: Root,
}

impl Dir {
    /// Opens a directory under the real root. The path may be relative or empty.
    pub fn open(path: &Path) -> io::Result<Self> {
        Root::open("/".as_ref())?.resolve(&std::path::absolute(Path::new(".").join(path))?)
    }

    /// Returns its path within the root, which holds no link.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Opens a subdirectory that is not a link.
    pub fn child(&self, name: &OsStr) -> io::Result<Dir> {
        let fd = fs::openat(&self.fd, name, OPEN_DIRECTORY, Mode::empty())?;
        Ok(Dir { fd, path: self.path.join(name), root: self.root.clone() })
    }

    /// Opens a subdirectory, or the directory that a link of that name leads to.
    pub fn follow(&self, name: impl AsRef<Path>) -> io::Result<Dir> {
        self.root.resolve(&self.path.join(name))
    }

    pub fn stat(&self) -> io::Result<Stat> {
        Ok(fs::fstat(&self.fd)?)
    }

    /// Describes a link itself, and not what it leads to.
    pub fn stat_child(&self, name: impl AsRef<OsStr>) -> io::Result<Stat> {
        Ok(fs::statat(&self.fd, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn contains(&self, name: impl AsRef<OsStr>) -> bool {
        self.stat_child(name).is_ok()
    }

    pub fn read_link(&self, name: &OsStr) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(fs::readlinkat(&self.fd, name, Vec::new())?.into_bytes()).into())
    }

    /// Opens a regular file for reading, without touching its access time where that is allowed.
    pub fn open_file(&self, name: &OsStr, extra: OFlags) -> io::Result<File> {
        // NONBLOCK keeps a FIFO under that name from hanging the open.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC | extra;
        let fd = match fs::openat(&self.fd, name, flags | OFlags::NOATIME, Mode::empty()) {
            Err(Errno::PERM) => fs::openat(&self.fd, name, flags, Mode::empty())?,
            other => other?,
        };
        if FileType::from_raw_mode(fs::fstat(&fd)?.st_mode) != FileType::RegularFile {
            return Err(io::Error::other("not a regular file"));
        }
        Ok(fd.into())
    }

    /// Reads up to the first MiB of a small file through the page cache.
    pub fn read_small(&self, name: impl AsRef<OsStr>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open_file(name.as_ref(), OFlags::empty())?.take(MAX_SMALL_FILE_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn list(&self) -> io::Result<Names> {
        let mut names = Names::default();
        for entry in fs::Dir::read_from(&self.fd)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if name != b"." && name != b".." {
                names.push(name)?;
            }
        }
        names.positions.sort_unstable_by_key(|position| position.name_in(&names.text));
        Ok(names)
    }

    /// Returns the space on its file system that an ordinary user may still fill.
    pub fn free_bytes(&self) -> io::Result<u64> {
        let usage = fs::fstatvfs(&self.fd)?;
        Ok(usage.f_bavail.saturating_mul(usage.f_frsize))
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// A directory's names in byte order, packed so that a million of them take about 16 MB.
#[derive(Default)]
pub struct Names {
    /// All names stand here back to back.
    text: Vec<u8>,
    positions: Vec<NamePosition>,
}

struct NamePosition {
    start: u32,
    len: u16,
}

impl NamePosition {
    fn name_in<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        &text[self.start as usize..][..usize::from(self.len)]
    }
}

impl Names {
    fn push(&mut self, name: &[u8]) -> io::Result<()> {
        let start = u32::try_from(self.text.len()).map_err(|_| io::Error::other("too many entries"))?;
        self.positions.push(NamePosition { start, len: name.len() as u16 });
        self.text.extend_from_slice(name);
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &OsStr> {
        self.positions.iter().map(|position| OsStr::from_bytes(position.name_in(&self.text)))
    }

    pub fn contains(&self, name: &[u8]) -> bool {
        self.positions.binary_search_by_key(&name, |position| position.name_in(&self.text)).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_resolve_inside_the_root_and_never_leave_it() {
        let outside = tempfile::tempdir().unwrap();
        let top = outside.path().join("root");
        std::fs::create_dir_all(top.join("data/pg")).unwrap();
        std::fs::create_dir(top.join("wal")).unwrap();
        std::fs::create_dir(outside.path().join("secret")).unwrap();
        symlink("/wal", top.join("data/pg/absolute")).unwrap();
        symlink("../../wal", top.join("data/pg/relative")).unwrap();
        symlink("../../../secret", top.join("data/pg/climbs")).unwrap();
        symlink(outside.path().join("secret"), top.join("data/pg/jumps")).unwrap();
        symlink("loops", top.join("data/pg/loops")).unwrap();

        let data = Root::open(&top).unwrap().resolve(Path::new("/data/./pg")).unwrap();
        for name in ["absolute", "relative"] {
            assert_eq!(data.follow(name).unwrap().path(), Path::new("/wal"));
            assert!(data.child(OsStr::new(name)).is_err());
        }
        for name in ["climbs", "jumps"] {
            assert_eq!(data.follow(name).err().unwrap().kind(), io::ErrorKind::NotFound);
        }
        assert_eq!(data.follow("loops").err().unwrap().raw_os_error(), Some(Errno::LOOP.raw_os_error()));
    }
}
