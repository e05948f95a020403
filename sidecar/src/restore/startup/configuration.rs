//! Making a restored cluster's configuration name only files that its server will find.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tiptoe_api::event::Warning;

use crate::postgres::on_disk::configuration::{
    self, DEFAULT_TLS_FILES, HBA_NAME, IDENT_NAME, Include, Line, SETTINGS_NAME, TLS_FILE_SETTINGS, quote,
};
use crate::postgres::on_disk::control::Capacity;
use crate::postgres::on_disk::{files, recovery_settings};
use crate::reporting::observer::Observer;
use crate::repository::format::manifest::{CopiedConfiguration, Manifest};
use crate::repository::format::path::RelPath;
use crate::restore::destination::tree::Tree;

const MAX_FILE_BYTES: u64 = 1 << 20;
const STAND_IN: &str =
    "# Written by tiptoe restore, since the backup does not hold this file. Put your own in its place.\n";

fn copies(backup: &Manifest) -> &[CopiedConfiguration] {
    backup.online().map_or(&[], |online| &online.configuration)
}

pub fn is_configuration(backup: &Manifest, path: &str, bytes: u64) -> bool {
    let is_named_so = path.ends_with(".conf") && !files::is_essential(path.as_bytes());
    let is_main_copy = |copy: &CopiedConfiguration| copy.path == path && copy.source.ends_with(".conf");
    path == recovery_settings::AUTO_CONF_PATH
        || path == SETTINGS_NAME
        || bytes <= MAX_FILE_BYTES && (is_named_so || copies(backup).iter().any(is_main_copy))
}

pub struct Surroundings<'a> {
    pub backup: &'a Manifest,
    pub tree: &'a Tree,
    pub dir: &'a Path,
    /// The server will have the source's paths, and maybe volumes that this process does not see. So a file that is
    /// missing here proves nothing.
    pub is_sources_place: bool,
    pub capacity: Capacity,
    pub observer: &'a dyn Observer,
}

enum Edit {
    CommentOut,
    Replace(String),
}

impl Surroundings<'_> {
    /// `files` are the restored configuration files, by their paths.
    pub fn make_self_contained(&self, files: &mut BTreeMap<String, Vec<u8>>) {
        let sources: Vec<_> = copies(self.backup).iter().take(5).map(|copy| copy.source.as_str()).collect();
        if !sources.is_empty() {
            let sources = sources.join(", ");
            self.warn("ConfigurationOutside", format!("the data directory now holds its own copies of {sources}"));
        }
        for (path, contents) in files.iter_mut() {
            let edit_line = |text: &[u8]| match Line::parse(text).and_then(|line| self.edit(path, &line, text)) {
                None => text.to_vec(),
                Some(Edit::CommentOut) => [b"#", text].concat(),
                Some(Edit::Replace(line)) => [b"#", text, b"\n", line.as_bytes()].concat(),
            };
            *contents = configuration::lines(contents).map(edit_line).collect::<Vec<_>>().join(&b'\n');
        }
        let settings: Vec<_> = files.values().flat_map(|it| configuration::lines(it)).filter_map(Line::parse).collect();
        if !self.has(SETTINGS_NAME) {
            let capacity = recovery_settings::assignments(self.capacity.above(Capacity::default()));
            self.warn("ConfigurationOutside", format!("{SETTINGS_NAME} is a stand-in with PostgreSQL's defaults"));
            files.insert(SETTINGS_NAME.into(), format!("{STAND_IN}{capacity}").into());
        }
        if !self.has(HBA_NAME) && settings.iter().all(|line| line.name != "hba_file") {
            self.warn(
                "ConfigurationOutside",
                format!("{HBA_NAME} is a stand-in that admits only local users, as themselves"),
            );
            files.insert(HBA_NAME.into(), format!("{STAND_IN}local all all peer\n").into());
        }
        if let Some(missing) = self.missing_tls_file(&settings) {
            self.warn("TlsOff", format!("ssl is turned off in postgresql.auto.conf, since {missing} is missing"));
            files.entry(recovery_settings::AUTO_CONF_PATH.into()).or_default().extend(b"\nssl = off\n");
        }
    }

    fn warn(&self, reason: &str, message: String) {
        self.observer.warn(Warning::new(reason, message));
    }

    /// `None` leaves the line as it is.
    fn edit(&self, file: &str, line: &Line, text: &[u8]) -> Option<Edit> {
        let source_dir = Path::new(&self.backup.source_path);
        let usual_name = match (line.name.as_str(), line.include()) {
            _ if line.value.is_empty() => return None,
            (_, Some(include)) => return self.edit_include(file, line, include, text),
            ("data_directory", _) => return Some(Edit::CommentOut),
            ("external_pid_file", _) => return (!self.is_sources_place).then_some(Edit::CommentOut),
            ("hba_file", _) => Some(HBA_NAME),
            ("ident_file", _) => Some(IDENT_NAME),
            (name, _) if TLS_FILE_SETTINGS.contains(&name) && line.value.starts_with('/') => None,
            _ => return None,
        };
        let source = configuration::resolve(source_dir, &line.value);
        match self.place_of(&source) {
            Some(_) if self.is_sources_place && source.starts_with(source_dir) => None,
            Some(place) if usual_name == Some(&place) => Some(Edit::CommentOut),
            Some(place) => {
                // The server takes a relative path to one of the two main files from wherever it was started.
                let path = if usual_name.is_some() { self.dir.join(place) } else { PathBuf::from(place) };
                Some(Edit::Replace(format!("{} = {}", line.name, quote(&path.to_string_lossy()))))
            }
            None => usual_name.filter(|_| !self.is_sources_place && !source.exists()).map(|_| Edit::CommentOut),
        }
    }

    fn edit_include(&self, file: &str, line: &Line, include: Include, text: &[u8]) -> Option<Edit> {
        let copy = copies(self.backup).iter().find(|copy| copy.path == file);
        let source_file =
            copy.map_or_else(|| Path::new(&self.backup.source_path).join(file), |it| it.source.clone().into());
        let source = configuration::resolve(source_file.parent()?, &line.value);
        let here = configuration::resolve(self.dir.join(file).parent()?, &line.value);
        // The two kinds of file quote differently.
        let is_settings = text.contains(&b'\'') || text.contains(&b'=');
        let directive = |name: &str, path: &str| {
            Edit::Replace(format!("{name} {}", if is_settings { quote(path) } else { format!("\"{path}\"") }))
        };
        let is_sources_own = line.value.starts_with('/') && source.starts_with(&self.backup.source_path);
        match self.place_of(&source) {
            Some(place) if here == self.dir.join(&place) || self.is_sources_place && is_sources_own => None,
            Some(place) => Some(directive(&line.name, &format!("{}{place}", "../".repeat(file.matches('/').count())))),
            None if include == Include::FileIfExists || here.exists() => None,
            None if self.is_sources_place && !here.starts_with(self.dir) => None,
            None => {
                self.warn("ConfigurationOutside", format!("{file} no longer needs {}, which is missing", line.value));
                Some(if include == Include::File {
                    directive("include_if_exists", &line.value)
                } else {
                    Edit::CommentOut
                })
            }
        }
    }

    /// Where in the restored directory the file or directory is that the source had at `source`.
    fn place_of(&self, source: &Path) -> Option<String> {
        let copy = copies(self.backup).iter().find(|copy| Path::new(&copy.source) == source);
        let inside = || source.strip_prefix(&self.backup.source_path).ok()?.to_str().map(String::from);
        copy.map(|copy| copy.path.clone()).or_else(inside).filter(|place| self.has(place))
    }

    fn has(&self, place: &str) -> bool {
        let path = RelPath::new(place).and_then(|place| self.tree.real_path(&place).ok());
        self.tree.has_directory(place.as_bytes()) || path.is_some_and(|path| path.exists())
    }

    /// With `ssl = on`, the server does not start without them.
    fn missing_tls_file(&self, settings: &[Line]) -> Option<String> {
        let values_of =
            |name: &'static str| settings.iter().filter(move |line| line.name == name).map(|line| &*line.value);
        let is_on = values_of("ssl").any(|value| ["on", "true", "yes", "1"].contains(&&*value.to_ascii_lowercase()));
        let defaults = DEFAULT_TLS_FILES.into_iter().chain(std::iter::repeat(""));
        for (name, default) in TLS_FILE_SETTINGS.into_iter().zip(defaults).filter(|_| is_on && !self.is_sources_place) {
            // Which of several lines wins depends on the includes, so any that would work is given the benefit.
            let is_usable = |path: &str| path.is_empty() || self.dir.join(path).try_exists().unwrap_or(true);
            let first = values_of(name).next().unwrap_or(default);
            if !is_usable(first) && !values_of(name).any(is_usable) {
                return Some(first.to_owned());
            }
        }
        None
    }
}
