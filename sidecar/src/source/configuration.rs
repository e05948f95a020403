//! Gathering the configuration files that a walk of the data directory would miss: those outside it, as on Debian,
//! and those behind links. They are stored as plain files inside it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat};

use crate::host::io::dir::Dir;
use crate::postgres::client::session::Server;
use crate::postgres::on_disk::configuration::{
    self, DEFAULT_TLS_FILES, HBA_NAME, IDENT_NAME, Include, Line, SETTINGS_NAME, TLS_FILE_SETTINGS,
};
use crate::postgres::on_disk::files;
use crate::postgres::on_disk::recovery_settings::{self, AUTO_CONF_PATH};
use crate::repository::format::manifest::CopiedConfiguration;
use crate::repository::format::path::RelPath;

/// Takes the files that lie neither in the data directory nor beside `postgresql.conf`, under their whole paths.
const ELSEWHERE: &str = "tiptoe.included";
const MAX_FILES: usize = 1000;
const MAX_FILE_BYTES: i64 = 1 << 20;
const MAX_LINKS: usize = 40;
const MAY_READ: u32 = 0o4;
const MAY_ENTER: u32 = 0o1;

/// What a backup stores from memory at its end.
#[derive(Clone)]
pub enum LateFile {
    File(Vec<u8>),
    Directory,
}

#[derive(Default)]
pub struct Configuration {
    /// These take the place of whatever the data directory has under the same paths.
    pub files: BTreeMap<RelPath, LateFile>,
    pub copied: Vec<CopiedConfiguration>,
    /// What the server needs and cannot be read here, each with the cause.
    pub unreadable: Vec<String>,
}

struct Gatherer<'a> {
    data_dir: &'a Dir,
    /// As the server names it.
    data_path: &'a Path,
    settings_dir: &'a Path,
    visited: BTreeSet<PathBuf>,
    found: Configuration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// It may name other files.
    Configuration,
    OptionalConfiguration,
    /// A certificate, a key or a list of names.
    Other,
}

pub fn gather(data_dir: &Dir, server: &Server) -> Configuration {
    let (main, data_path) = (&server.configuration_files, &*server.data_directory);
    let settings_dir = main.settings.parent().unwrap_or(data_path);
    let mut gatherer =
        Gatherer { data_dir, data_path, settings_dir, visited: BTreeSet::new(), found: Default::default() };
    for (path, usual_name, role) in [
        (&main.settings, SETTINGS_NAME, Role::Configuration),
        (&main.hba, HBA_NAME, Role::Configuration),
        (&main.ident, IDENT_NAME, Role::OptionalConfiguration),
        (&data_path.join(AUTO_CONF_PATH), AUTO_CONF_PATH, Role::OptionalConfiguration),
    ] {
        let inside = path.strip_prefix(data_path).unwrap_or(usual_name.as_ref());
        gatherer.add_file(path, inside, role);
    }
    for name in DEFAULT_TLS_FILES {
        gatherer.add_reference(&data_path.join(name), Role::Other);
    }
    gatherer.found
}

impl Gatherer<'_> {
    fn place_of(&self, path: &Path) -> PathBuf {
        let near = path.strip_prefix(self.data_path).or_else(|_| path.strip_prefix(self.settings_dir));
        near.map_or_else(|_| Path::new(ELSEWHERE).join(path.strip_prefix("/").unwrap_or(path)), Path::to_owned)
    }

    fn add_reference(&mut self, path: &Path, role: Role) {
        self.add_file(path, &self.place_of(path), role);
    }

    fn add_file(&mut self, path: &Path, place: &Path, role: Role) {
        let is_left_by_restore = place == Path::new(recovery_settings::SIGNAL_PATH) || place.starts_with("pg_wal");
        if is_left_by_restore || self.visited.len() >= MAX_FILES || !self.visited.insert(path.to_owned()) {
            return;
        }
        let contents = match self.read(path) {
            Ok(contents) => contents,
            Err(error) if role != Role::Configuration && error.kind() == ErrorKind::NotFound => return,
            Err(error) => return self.found.unreadable.push(format!("{} ({error})", path.display())),
        };
        if !path.starts_with(self.data_path) || self.kind_without_links(place) != Some(FileType::RegularFile) {
            self.store(path, place, LateFile::File(contents.clone()));
        }
        if role != Role::Other {
            configuration::lines(&contents).for_each(|line| self.follow(path.parent().unwrap_or(path), line));
        }
    }

    fn follow(&mut self, dir: &Path, text: &[u8]) {
        let Some(line) = Line::parse(text).filter(|line| !line.value.is_empty()) else { return };
        let path = configuration::resolve(dir, &line.value);
        match line.include() {
            Some(Include::File) => self.add_reference(&path, Role::Configuration),
            Some(Include::FileIfExists) => self.add_reference(&path, Role::OptionalConfiguration),
            Some(Include::Directory) => self.add_directory(&path),
            None if TLS_FILE_SETTINGS.contains(&&*line.name) => {
                // A key that lies anywhere else may serve more than this database, and stays out of its backups.
                let path = configuration::resolve(self.data_path, &line.value);
                if path.starts_with(self.data_path) || path.starts_with(self.settings_dir) {
                    self.add_reference(&path, Role::Other);
                }
            }
            None if line.name == "local" || line.name.starts_with("host") => {
                for name in configuration::name_lists(text) {
                    self.add_reference(&configuration::resolve(dir, &name), Role::Other);
                }
            }
            None => {}
        }
    }

    fn add_directory(&mut self, path: &Path) {
        let names = match self.data_dir.follow(path).and_then(|dir| dir.list()) {
            Ok(names) => names,
            Err(error) => return self.found.unreadable.push(format!("{} ({error})", path.display())),
        };
        let place = self.place_of(path);
        if !path.starts_with(self.data_path) || self.kind_without_links(&place) != Some(FileType::Directory) {
            self.store(path, &place, LateFile::Directory);
        }
        let is_included = |name: &&OsStr| name.as_bytes().ends_with(b".conf") && !name.as_bytes().starts_with(b".");
        for name in names.iter().filter(is_included) {
            self.add_file(&path.join(name), &place.join(name), Role::OptionalConfiguration);
        }
    }

    fn store(&mut self, path: &Path, place: &Path, file: LateFile) {
        let as_stored = |place: &Path| RelPath::new(place.as_os_str().as_bytes()).filter(|it| !it.is_root());
        let Some(stored) = as_stored(place).filter(|it| !files::is_essential(it.as_bytes())) else { return };
        let source = path.to_string_lossy().into_owned();
        self.found.copied.push(CopiedConfiguration { source, path: stored.to_string() });
        for parent in place.ancestors().skip(1) {
            if self.kind_without_links(parent) != Some(FileType::Directory) {
                self.found.files.extend(as_stored(parent).map(|parent| (parent, LateFile::Directory)));
            }
        }
        let is_there =
            matches!(file, LateFile::Directory) && self.kind_without_links(place) == Some(FileType::Directory);
        if !is_there {
            self.found.files.insert(stored, file);
        }
    }

    /// What a walk of the data directory finds at `place`.
    fn kind_without_links(&self, place: &Path) -> Option<FileType> {
        let Some(name) = place.file_name() else { return Some(FileType::Directory) };
        let mut dir = self.data_dir.follow(".").ok()?;
        for part in place.parent()? {
            dir = dir.child(part).ok()?;
        }
        Some(FileType::from_raw_mode(dir.stat_child(name).ok()?.st_mode))
    }

    /// Follows links, within the root.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::IsADirectory)?;
            let dir = self.data_dir.follow(parent)?;
            let stat = dir.stat_child(name)?;
            if FileType::from_raw_mode(stat.st_mode) == FileType::Symlink {
                path = dir.path().join(dir.read_link(name)?);
                continue;
            }
            self.refuse_what_the_owner_cannot_read(&dir, &stat)?;
            return if stat.st_size > MAX_FILE_BYTES {
                Err(ErrorKind::FileTooLarge.into())
            } else {
                dir.read_small(name)
            };
        }
        Err(io::Error::other("too many links"))
    }

    /// The database's user chooses these paths, and must not get root to read for it.
    fn refuse_what_the_owner_cannot_read(&self, dir: &Dir, file: &Stat) -> io::Result<()> {
        let owner = self.data_dir.stat()?;
        if rustix::process::geteuid().as_raw() == owner.st_uid || dir.path().starts_with(self.data_dir.path()) {
            return Ok(());
        }
        let allows = |stat: &Stat, access: u32| {
            let shift = if stat.st_uid == owner.st_uid {
                6
            } else if stat.st_gid == owner.st_gid {
                3
            } else {
                0
            };
            stat.st_mode >> shift & access != 0
        };
        let mut is_allowed = allows(file, MAY_READ);
        for ancestor in dir.path().ancestors() {
            is_allowed &= allows(&dir.follow(ancestor)?.stat()?, MAY_ENTER);
        }
        if is_allowed { Ok(()) } else { Err(ErrorKind::PermissionDenied.into()) }
    }
}
