//! Collecting the configuration files that a walk of the data directory would miss: those outside it, as on Debian,
//! and those behind links. A backup stores them as plain files inside the data directory.
//!
//! So each file has two paths here. Its `server_path` is the absolute one by which the server knows it, and its
//! `backup_path` is where the backup puts it, relative to the data directory.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::configuration_access::read_as_owner;
use crate::host::io::dir::Dir;
use crate::postgres::client::session::ServerInfo;
use crate::postgres::on_disk::configuration::{
    self, ConfigLine, DEFAULT_TLS_FILES, HBA_NAME, IDENT_NAME, IncludeKind, SETTINGS_NAME, TLS_FILE_SETTINGS,
};
use crate::postgres::on_disk::files;
use crate::postgres::on_disk::recovery_settings::{self, AUTO_CONF_PATH};
use crate::repository::format::manifest::CopiedConfiguration;
use crate::repository::format::path::RelPath;

/// This directory of the backup takes the files that lie neither in the data directory nor beside `postgresql.conf`,
/// under their whole paths.
const DISTANT_FILES_DIR: &str = "tiptoe.included";
const MAX_FILES: usize = 1000;

/// A file or directory that a backup stores from memory at its end, instead of finding it in the data directory.
#[derive(Clone)]
pub enum InMemoryEntry {
    File(Vec<u8>),
    Directory,
}

/// The part of a server's configuration that lies outside its data directory, or behind links.
#[derive(Default)]
pub struct ExternalConfiguration {
    /// These take the place of whatever the data directory has under the same paths.
    pub files: BTreeMap<RelPath, InMemoryEntry>,
    /// Where each file came from, for the manifest.
    pub copied: Vec<CopiedConfiguration>,
    /// The files that the server needs and that cannot be read here, each with the cause.
    pub unreadable: Vec<String>,
}

/// What a file is to the server.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ConfigurationFileKind {
    /// A configuration file, which may name other files. The server does not start without it.
    Required,
    /// A configuration file, which may name other files, and may be absent.
    Optional,
    /// A certificate, a key or a list of names. It names no other file, and may be absent.
    Auxiliary,
}

/// Reads the server's main configuration files, and all that they include or name.
pub(super) fn collect(data_dir: &Dir, server: &ServerInfo) -> ExternalConfiguration {
    let main_files = &server.configuration_files;
    let server_data_dir = server.data_directory.as_path();
    let mut collector = ConfigurationCollector {
        data_dir,
        server_data_dir,
        server_settings_dir: main_files.settings.parent().unwrap_or(server_data_dir),
        visited: BTreeSet::new(),
        collected: ExternalConfiguration::default(),
    };
    collector.add_main_file(&main_files.settings, SETTINGS_NAME, ConfigurationFileKind::Required);
    collector.add_main_file(&main_files.hba, HBA_NAME, ConfigurationFileKind::Required);
    collector.add_main_file(&main_files.ident, IDENT_NAME, ConfigurationFileKind::Optional);
    collector.add_main_file(&server_data_dir.join(AUTO_CONF_PATH), AUTO_CONF_PATH, ConfigurationFileKind::Optional);
    for name in DEFAULT_TLS_FILES {
        collector.add_named_file(&server_data_dir.join(name), ConfigurationFileKind::Auxiliary);
    }
    collector.collected
}

struct ConfigurationCollector<'a> {
    data_dir: &'a Dir,
    /// The data directory, as the server names it.
    server_data_dir: &'a Path,
    /// The directory of `postgresql.conf`, as the server names it.
    server_settings_dir: &'a Path,
    /// The server paths of the files that were tried, so that files which include each other are read once.
    visited: BTreeSet<PathBuf>,
    collected: ExternalConfiguration,
}

impl ConfigurationCollector<'_> {
    /// A main file that lies outside the data directory gets its usual name, under which a restored server finds it.
    fn add_main_file(&mut self, server_path: &Path, usual_name: &str, kind: ConfigurationFileKind) {
        let backup_path = server_path.strip_prefix(self.server_data_dir).unwrap_or(Path::new(usual_name));
        self.add_file(server_path, backup_path, kind);
    }

    /// Adds a file that a setting or an include line names.
    fn add_named_file(&mut self, server_path: &Path, kind: ConfigurationFileKind) {
        let backup_path = self.backup_path_of(server_path);
        self.add_file(server_path, &backup_path, kind);
    }

    fn backup_path_of(&self, server_path: &Path) -> PathBuf {
        for base in [self.server_data_dir, self.server_settings_dir] {
            if let Ok(relative) = server_path.strip_prefix(base) {
                return relative.to_owned();
            }
        }
        let whole_path = server_path.strip_prefix("/").unwrap_or(server_path);
        Path::new(DISTANT_FILES_DIR).join(whole_path)
    }

    /// Keeps the file if the walk would miss it, and in any case goes on to the files that it names.
    fn add_file(&mut self, server_path: &Path, backup_path: &Path, kind: ConfigurationFileKind) {
        let is_left_by_restore =
            backup_path == Path::new(recovery_settings::SIGNAL_PATH) || backup_path.starts_with("pg_wal");
        if is_left_by_restore || self.visited.len() >= MAX_FILES {
            return;
        }
        let is_first_visit = self.visited.insert(server_path.to_owned());
        if !is_first_visit {
            return;
        }

        let contents = match read_as_owner(self.data_dir, server_path) {
            Ok(contents) => contents,
            Err(error) => {
                if kind == ConfigurationFileKind::Required || error.kind() != ErrorKind::NotFound {
                    self.note_unreadable(server_path, &error);
                }
                return;
            }
        };
        if !self.is_found_by_walk(server_path, backup_path, FileType::RegularFile) {
            self.keep(server_path, backup_path, InMemoryEntry::File(contents.clone()));
        }
        if kind != ConfigurationFileKind::Auxiliary {
            let containing_dir = server_path.parent().unwrap_or(server_path);
            for line in configuration::lines(&contents) {
                self.add_files_named_in_line(containing_dir, line);
            }
        }
    }

    /// `text` is a line of a configuration file that lies in `containing_dir`.
    fn add_files_named_in_line(&mut self, containing_dir: &Path, text: &[u8]) {
        let Some(line) = ConfigLine::parse(text) else { return };
        if line.value.is_empty() {
            return;
        }
        let is_hba_rule = line.name == "local" || line.name.starts_with("host");
        let server_path = configuration::resolve(containing_dir, &line.value);
        match line.include() {
            Some(IncludeKind::File) => self.add_named_file(&server_path, ConfigurationFileKind::Required),
            Some(IncludeKind::FileIfExists) => self.add_named_file(&server_path, ConfigurationFileKind::Optional),
            Some(IncludeKind::Directory) => self.add_included_directory(&server_path),
            None if TLS_FILE_SETTINGS.contains(&&*line.name) => self.add_tls_file(&line),
            None if is_hba_rule => self.add_name_lists(containing_dir, text),
            None => {}
        }
    }

    /// Adds the file of a setting such as `ssl_key_file`, if it lies in the data directory or by `postgresql.conf`. A
    /// key that lies anywhere else may serve more than this database, and stays out of its backups.
    fn add_tls_file(&mut self, setting: &ConfigLine) {
        let server_path = configuration::resolve(self.server_data_dir, &setting.value);
        if server_path.starts_with(self.server_data_dir) || server_path.starts_with(self.server_settings_dir) {
            self.add_named_file(&server_path, ConfigurationFileKind::Auxiliary);
        }
    }

    /// Adds the lists of users or databases that a rule of `pg_hba.conf` names with `@file`.
    fn add_name_lists(&mut self, containing_dir: &Path, rule: &[u8]) {
        for name in configuration::name_list_files(rule) {
            let server_path = configuration::resolve(containing_dir, &name);
            self.add_named_file(&server_path, ConfigurationFileKind::Auxiliary);
        }
    }

    /// Adds the directory of an `include_dir` line, and those of its files that the server reads.
    fn add_included_directory(&mut self, server_path: &Path) {
        let names = match self.data_dir.follow(server_path).and_then(|dir| dir.list()) {
            Ok(names) => names,
            Err(error) => {
                self.note_unreadable(server_path, &error);
                return;
            }
        };
        let backup_path = self.backup_path_of(server_path);
        if !self.is_found_by_walk(server_path, &backup_path, FileType::Directory) {
            self.keep(server_path, &backup_path, InMemoryEntry::Directory);
        }
        for name in names.iter().filter(|name| is_read_by_include_dir(name)) {
            self.add_file(&server_path.join(name), &backup_path.join(name), ConfigurationFileKind::Optional);
        }
    }

    fn note_unreadable(&mut self, server_path: &Path, error: &io::Error) {
        self.collected.unreadable.push(format!("{} ({error})", server_path.display()));
    }

    /// Keeps `entry` for the backup, with each directory above it that the data directory lacks. An entry that would
    /// take the place of one of the cluster's essential files is left out.
    fn keep(&mut self, server_path: &Path, backup_path: &Path, entry: InMemoryEntry) {
        let Some(stored_path) = to_stored_path(backup_path) else { return };
        if files::is_essential(stored_path.as_bytes()) {
            return;
        }
        let source = server_path.to_string_lossy().into_owned();
        self.collected.copied.push(CopiedConfiguration { source, path: stored_path.to_string() });

        for parent in backup_path.ancestors().skip(1) {
            if !self.has_directory(parent)
                && let Some(stored_parent) = to_stored_path(parent)
            {
                self.collected.files.insert(stored_parent, InMemoryEntry::Directory);
            }
        }
        let is_existing_directory = matches!(entry, InMemoryEntry::Directory) && self.has_directory(backup_path);
        if !is_existing_directory {
            self.collected.files.insert(stored_path, entry);
        }
    }

    /// Whether a walk of the data directory comes to this very file, so that it need not be kept here.
    fn is_found_by_walk(&self, server_path: &Path, backup_path: &Path, file_type: FileType) -> bool {
        server_path.starts_with(self.server_data_dir) && self.file_type_without_links(backup_path) == Some(file_type)
    }

    fn has_directory(&self, backup_path: &Path) -> bool {
        self.file_type_without_links(backup_path) == Some(FileType::Directory)
    }

    /// What a walk of the data directory, which follows no link, finds at `backup_path`.
    fn file_type_without_links(&self, backup_path: &Path) -> Option<FileType> {
        let Some(name) = backup_path.file_name() else { return Some(FileType::Directory) };
        let mut dir = self.data_dir.follow(".").ok()?;
        for component in backup_path.parent()? {
            dir = dir.child(component).ok()?;
        }
        let stat = dir.stat_child(name).ok()?;
        Some(FileType::from_raw_mode(stat.st_mode))
    }
}

fn is_read_by_include_dir(name: &OsStr) -> bool {
    name.as_bytes().ends_with(b".conf") && !name.as_bytes().starts_with(b".")
}

/// This is `None` for the data directory itself, and for a path that a backup cannot hold.
fn to_stored_path(backup_path: &Path) -> Option<RelPath> {
    RelPath::new(backup_path.as_os_str().as_bytes()).filter(|path| !path.is_root())
}
