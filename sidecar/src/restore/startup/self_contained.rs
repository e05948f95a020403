//! Making a restored cluster's configuration name only files that its server will find.
//!
//! The source may have kept configuration and TLS files outside its data directory. An online backup holds copies of
//! those, inside the data directory, so lines that name the originals are pointed at the copies. A line is never
//! deleted: it is commented out, and any replacement follows it. A main file that is missing gets a stand-in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tiptoe_api::event::Warning;

use crate::postgres::on_disk::capacity;
use crate::postgres::on_disk::capacity::CapacitySettings;
use crate::postgres::on_disk::configuration::{
    self, ConfigLine, DEFAULT_TLS_FILES, HBA_NAME, IDENT_NAME, IncludeKind, SETTINGS_NAME, TLS_FILE_SETTINGS, quote,
};
use crate::postgres::on_disk::recovery_settings;
use crate::reporting::observer::Observer;
use crate::repository::format::manifest::{CopiedConfiguration, Manifest};
use crate::repository::format::path::RelPath;
use crate::restore::destination::directories::Destination;
use crate::restore::destination::tree::DestinationTree;
use crate::restore::request::TablespaceLinks;

const MAX_COPIES_NAMED_IN_WARNING: usize = 5;
const STAND_IN_HEADER: &str =
    "# Written by tiptoe restore, since the backup does not hold this file. Put your own in its place.\n";

/// The contents of configuration files, by their paths from the top of the data directory.
pub(super) type ConfigurationFiles = BTreeMap<String, Vec<u8>>;

/// Whether `warning` says that the source kept configuration outside its data directory. A manifest stores a warning's
/// reason as text, so this is the one place that compares it.
pub fn is_about_configuration_outside(warning: &Warning) -> bool {
    warning.reason == Warning::CONFIGURATION_OUTSIDE
}

/// The files that the backup copied in from outside the data directory.
pub(super) fn copied_configuration(backup: &Manifest) -> &[CopiedConfiguration] {
    backup.online().map_or(&[], |online| &online.configuration)
}

/// Edits configuration files in memory, by what the destination holds.
pub(super) struct ConfigurationEditor<'a> {
    pub destination: &'a Destination<'a>,
    pub tree: &'a DestinationTree,
    /// The settings such as `max_connections` that `pg_control` records. A stand-in must not be lower.
    pub capacity: CapacitySettings,
    pub observer: &'a dyn Observer,
}

enum LineEdit {
    Keep,
    CommentOut,
    /// The line is commented out, and this one follows it.
    Replace(String),
}

impl ConfigurationEditor<'_> {
    /// Edits the restored `files`, and adds any that the server cannot start without.
    pub fn make_self_contained(&self, files: &mut ConfigurationFiles) {
        self.warn_of_copies();
        for (path, contents) in files.iter_mut() {
            let lines: Vec<_> = configuration::lines(contents).map(|text| self.edited_line(path, text)).collect();
            *contents = lines.join(&b'\n');
        }
        let all_lines = files.values().flat_map(|contents| configuration::lines(contents));
        let settings: Vec<_> = all_lines.filter_map(ConfigLine::parse).collect();
        self.add_stand_ins(files, &settings);
        if let Some(missing) = self.missing_tls_file(&settings) {
            let message = format!("ssl is turned off in postgresql.auto.conf, since {missing} is missing");
            self.observer.warn(Warning::new("TlsOff", message));
            files.entry(recovery_settings::AUTO_CONF_PATH.into()).or_default().extend(b"\nssl = off\n");
        }
    }

    fn warn_of_copies(&self) {
        let named_copies = self.copies().iter().take(MAX_COPIES_NAMED_IN_WARNING);
        let sources: Vec<_> = named_copies.map(|copy| copy.source.as_str()).collect();
        if !sources.is_empty() {
            self.warn_of_outside(format!("the data directory now holds its own copies of {}", sources.join(", ")));
        }
    }

    fn add_stand_ins(&self, files: &mut ConfigurationFiles, settings: &[ConfigLine]) {
        if !self.is_restored(SETTINGS_NAME) {
            let capacity = capacity::as_config_lines(self.capacity.nonzero());
            self.warn_of_outside(format!("{SETTINGS_NAME} is a stand-in with PostgreSQL's defaults"));
            files.insert(SETTINGS_NAME.into(), format!("{STAND_IN_HEADER}{capacity}").into());
        }
        if !self.is_restored(HBA_NAME) && settings.iter().all(|line| line.name != "hba_file") {
            self.warn_of_outside(format!("{HBA_NAME} is a stand-in that admits only local users, as themselves"));
            files.insert(HBA_NAME.into(), format!("{STAND_IN_HEADER}local all all peer\n").into());
        }
    }

    /// What is to stand in `file` in the place of the line `text`.
    fn edited_line(&self, file: &str, text: &[u8]) -> Vec<u8> {
        match self.choose_edit(file, text) {
            LineEdit::Keep => text.to_vec(),
            LineEdit::CommentOut => [b"#", text].concat(),
            LineEdit::Replace(replacement) => [b"#", text, b"\n", replacement.as_bytes()].concat(),
        }
    }

    fn choose_edit(&self, file: &str, text: &[u8]) -> LineEdit {
        let Some(line) = ConfigLine::parse(text) else { return LineEdit::Keep };
        if line.value.is_empty() {
            return LineEdit::Keep;
        }
        if let Some(include) = line.include() {
            return self.edit_include(file, &line, include, text);
        }
        match line.name.as_str() {
            "data_directory" => LineEdit::CommentOut,
            "external_pid_file" if !self.will_have_source_paths() => LineEdit::CommentOut,
            "hba_file" => self.edit_file_setting(&line, Some(HBA_NAME)),
            "ident_file" => self.edit_file_setting(&line, Some(IDENT_NAME)),
            name if TLS_FILE_SETTINGS.contains(&name) && line.value.starts_with('/') => {
                self.edit_file_setting(&line, None)
            }
            _ => LineEdit::Keep,
        }
    }

    /// Edits a setting that names a file. `default_path` is given for `hba_file` and `ident_file`, and is where the
    /// server looks without the setting.
    fn edit_file_setting(&self, line: &ConfigLine, default_path: Option<&str>) -> LineEdit {
        let source = configuration::resolve(self.source_dir(), &line.value);
        let Some(restored) = self.restored_path_of(&source) else {
            let is_missing = default_path.is_some() && !self.will_have_source_paths() && !source.exists();
            return if is_missing { LineEdit::CommentOut } else { LineEdit::Keep };
        };
        if self.will_have_source_paths() && source.starts_with(self.source_dir()) {
            return LineEdit::Keep;
        }
        let path = match default_path {
            Some(default_path) if default_path == restored => return LineEdit::CommentOut,
            // The server takes a relative path to one of these two files from wherever it was started.
            Some(_) => self.destination.dir.join(restored),
            None => PathBuf::from(restored),
        };
        LineEdit::Replace(format!("{} = {}", line.name, quote(&path.to_string_lossy())))
    }

    /// Edits an include in `file`. `line` is what its `text` was parsed to.
    fn edit_include(&self, file: &str, line: &ConfigLine, include: IncludeKind, text: &[u8]) -> LineEdit {
        let dir = &self.destination.dir;
        let Some(on_source) = resolve_include(&self.source_path_of(file), &line.value) else { return LineEdit::Keep };
        let Some(here) = resolve_include(&dir.join(file), &line.value) else { return LineEdit::Keep };

        if let Some(restored) = self.restored_path_of(&on_source) {
            let is_absolute_within_source = line.value.starts_with('/') && on_source.starts_with(self.source_dir());
            let will_lead_there = self.will_have_source_paths() && is_absolute_within_source;
            if here == dir.join(&restored) || will_lead_there {
                return LineEdit::Keep;
            }
            let way_to_top = "../".repeat(file.matches('/').count());
            return replace_include(text, &line.name, &format!("{way_to_top}{restored}"));
        }

        let may_be_on_unseen_volume = self.will_have_source_paths() && !here.starts_with(dir);
        if include == IncludeKind::FileIfExists || here.exists() || may_be_on_unseen_volume {
            return LineEdit::Keep;
        }
        self.warn_of_outside(format!("{file} no longer needs {}, which is missing", line.value));
        if include == IncludeKind::File {
            replace_include(text, "include_if_exists", &line.value)
        } else {
            LineEdit::CommentOut
        }
    }

    /// The first TLS file that `settings` call for and that is not there. With `ssl = on`, the server does not start
    /// without it.
    fn missing_tls_file(&self, settings: &[ConfigLine]) -> Option<String> {
        let is_tls_on = values_of(settings, "ssl").into_iter().any(is_true);
        if !is_tls_on || self.will_have_source_paths() {
            return None;
        }
        let is_usable = |path: &str| path.is_empty() || self.destination.dir.join(path).try_exists().unwrap_or(true);
        for (position, name) in TLS_FILE_SETTINGS.into_iter().enumerate() {
            let mut paths = values_of(settings, name);
            if paths.is_empty() {
                paths.push(DEFAULT_TLS_FILES.get(position).copied().unwrap_or_default());
            }
            // Which of several lines wins depends on the includes, so it is enough that any of them would work.
            if !paths.iter().any(|path| is_usable(path)) {
                return Some(paths[0].to_owned());
            }
        }
        None
    }

    /// Whether the server will run with the source's paths, and maybe with volumes that this process does not see. A
    /// file that is missing here then proves nothing.
    fn will_have_source_paths(&self) -> bool {
        self.destination.request.tablespace_links == TablespaceLinks::ToOriginalLocations
            || self.destination.is_source_directory()
    }

    /// Where the source had the file that is restored at `path` in the data directory.
    fn source_path_of(&self, path: &str) -> PathBuf {
        match self.copies().iter().find(|copy| copy.path == path) {
            Some(copy) => PathBuf::from(&copy.source),
            None => self.source_dir().join(path),
        }
    }

    /// Where in the data directory the restore has put what the source had at `source`, if it has.
    fn restored_path_of(&self, source: &Path) -> Option<String> {
        let path = match self.copies().iter().find(|copy| Path::new(&copy.source) == source) {
            Some(copy) => copy.path.as_str(),
            None => source.strip_prefix(self.source_dir()).ok()?.to_str()?,
        };
        self.is_restored(path).then(|| path.to_owned())
    }

    /// Whether the data directory has a file or a directory at `path`.
    fn is_restored(&self, path: &str) -> bool {
        if self.tree.has_directory(path.as_bytes()) {
            return true;
        }
        let Some(path) = RelPath::new(path) else { return false };
        self.tree.real_path(&path).is_ok_and(|real_path| real_path.exists())
    }

    fn copies(&self) -> &[CopiedConfiguration] {
        copied_configuration(self.destination.manifest)
    }

    /// The data directory that the backup was taken from.
    fn source_dir(&self) -> &Path {
        Path::new(&self.destination.manifest.source_path)
    }

    fn warn_of_outside(&self, message: String) {
        self.observer.warn(Warning::new(Warning::CONFIGURATION_OUTSIDE, message));
    }
}

/// Where an include of `included` leads. A relative one starts at the directory of the file that holds it.
fn resolve_include(including_file: &Path, included: &str) -> Option<PathBuf> {
    Some(configuration::resolve(including_file.parent()?, included))
}

/// Replaces the include `old_text` with one of `path`. Settings files and authentication files quote differently, and
/// the old line shows which kind this is.
fn replace_include(old_text: &[u8], directive: &str, path: &str) -> LineEdit {
    let is_in_settings_file = old_text.contains(&b'\'') || old_text.contains(&b'=');
    let quoted = if is_in_settings_file { quote(path) } else { format!("\"{path}\"") };
    LineEdit::Replace(format!("{directive} {quoted}"))
}

/// Every value that `settings` give to the setting `name`.
fn values_of<'a>(settings: &'a [ConfigLine], name: &str) -> Vec<&'a str> {
    settings.iter().filter(|line| line.name == name).map(|line| line.value.as_str()).collect()
}

fn is_true(value: &str) -> bool {
    ["on", "true", "yes", "1"].iter().any(|word| value.eq_ignore_ascii_case(word))
}
