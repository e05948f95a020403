//! Taking in an env file and wal-g's settings and commands, before the command line is parsed.
//!
//! Libraries read the environment too, so the process replaces itself with one that has the translated variables. That
//! one finds no settings of wal-g's and no file, and goes on to rewrite the command. Throughout, `words` are the whole
//! command line, starting with the program's name.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tiptoe_api::event::BackupType;

use super::settings::{self, CommandAccess};
use super::{names, scripts};
use crate::environment;
use crate::environment::env_file;
use crate::reporting::error::{Failure, invalid_settings};

/// This variable tells the next process that the settings have been taken in.
const SETTINGS_READ_MARK: &str = "TIPTOE_SETTINGS_READ";
/// wal-g looks for `~/.walg` with each of these.
const DEFAULT_FILE_EXTENSIONS: [&str; 5] = ["env", "json", "yaml", "yml", "toml"];
/// A command line with one of these words stores backups or WAL.
const WRITING_COMMANDS: [&str; 5] = ["backup", "backup-push", "wal-push", "push", "ship"];

/// Why no command is run.
pub enum LaunchError {
    /// The command line is wrong, or asks for help.
    Usage(clap::Error),
    Settings(Failure),
}

/// An env file that has been read.
struct SettingsFile {
    path: PathBuf,
    /// The names and the values, in the order of the file.
    variables: Vec<(String, String)>,
}

/// The variables of the env file and of the environment together, by name.
#[derive(Default)]
struct LaunchVariables {
    walgs: BTreeMap<String, String>,
    others: BTreeMap<String, String>,
}

/// Returns the command line to parse. If there are settings to take in, this replaces the process instead, and returns
/// only if that fails.
pub fn prepare(mut words: Vec<OsString>) -> Result<Vec<OsString>, LaunchError> {
    let file = match find_settings_file(&mut words) {
        Some(path) => {
            let variables = env_file::read(&path).map_err(LaunchError::Settings)?;
            Some(SettingsFile { path, variables })
        }
        None => None,
    };
    let variables = collect_variables(file.as_ref());
    if file.is_none() && variables.walgs.is_empty() {
        return rewrite_walg_command(words).map_err(LaunchError::Usage);
    }
    let mut command = command_with_settings(&words, variables, file).map_err(LaunchError::Settings)?;
    let error = command.exec();
    Err(LaunchError::Settings(cannot_restart(error)))
}

/// Finds the env file to read, and takes the option that names it out of `words`.
fn find_settings_file(words: &mut Vec<OsString>) -> Option<PathBuf> {
    if let Some(path) = take_file_option(words) {
        return Some(path);
    }
    if let Some(path) = environment::variable("WALG_CONFIG_PATH") {
        return Some(path.into());
    }
    find_default_file(words)
}

/// Removes `--env-file FILE`, or wal-g's `--config FILE`, and returns the file. An option that lacks its value gives an
/// empty path, which then cannot be read.
fn take_file_option(words: &mut Vec<OsString>) -> Option<PathBuf> {
    let mut options = words.iter().take_while(|word| *word != "--");
    let position = options.position(|word| word.to_str().is_some_and(is_file_option))?;
    let option = words.remove(position);
    if let Some((_, path)) = option.to_str()?.split_once('=') {
        return Some(path.into());
    }
    if position < words.len() { Some(words.remove(position).into()) } else { Some(PathBuf::new()) }
}

fn is_file_option(word: &str) -> bool {
    let name = word.split('=').next();
    matches!(name, Some("--env-file" | "--config"))
}

/// Finds the file that wal-g would read unasked for this command. It may ask for encryption, so it must not be passed
/// over. One that is not an env file is found too, and is refused when it is read.
fn find_default_file(words: &[OsString]) -> Option<PathBuf> {
    let is_already_read = environment::variable(SETTINGS_READ_MARK).is_some();
    if is_already_read || !scripts::is_walg_command(words.get(1..)?) {
        return None;
    }
    let home = environment::variable("HOME")?;
    let paths = DEFAULT_FILE_EXTENSIONS.map(|extension| Path::new(&home).join(format!(".walg.{extension}")));
    paths.into_iter().find(|path| path.exists())
}

/// As in wal-g, the environment outranks the file. Variables that are not UTF-8 are left as they are.
fn collect_variables(file: Option<&SettingsFile>) -> LaunchVariables {
    let mut variables = LaunchVariables::default();
    if let Some(file) = file {
        for (name, value) in &file.variables {
            variables.set(name.clone(), value.clone());
        }
    }
    for (name, value) in std::env::vars_os() {
        if let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) {
            variables.set(name, value);
        }
    }
    variables
}

impl LaunchVariables {
    fn set(&mut self, name: String, value: String) {
        if names::is_walg_setting(&name) {
            self.walgs.insert(name, value);
        } else {
            self.others.insert(name, value);
        }
    }
}

/// Returns `words` as they are, unless they are a command line of wal-g's.
fn rewrite_walg_command(mut words: Vec<OsString>) -> clap::error::Result<Vec<OsString>> {
    // wal-g takes incremental backups only if `WALG_DELTA_MAX_STEPS` is set, which has become this variable.
    let default_type = match environment::variable("TIPTOE_MAX_INCREMENTALS") {
        Some(_) => BackupType::Incremental,
        None => BackupType::Full,
    };
    if let Some(rewritten) = scripts::rewrite(words.get(1..).unwrap_or_default(), default_type)? {
        words.truncate(1);
        words.extend(rewritten);
    }
    Ok(words)
}

/// Makes the command that runs this program again, with the file's variables set and wal-g's replaced by tiptoe's.
fn command_with_settings(
    words: &[OsString],
    variables: LaunchVariables,
    file: Option<SettingsFile>,
) -> Result<Command, Failure> {
    let LaunchVariables { walgs, mut others } = variables;
    let trimmed = walgs.iter().map(|(name, value)| (name.clone(), value.trim().to_owned())).collect();
    let translated = settings::translate(&trimmed, access_of_command(words))?;
    if !translated.ignored.is_empty() {
        eprintln!("warning: tiptoe ignores these settings of wal-g's: {}", translated.ignored.join(", "));
    }
    // A setting that is given in tiptoe's own terms outranks a translated one.
    for (name, value) in translated.variables {
        others.entry(name.to_owned()).or_insert(value);
    }

    let mut command = Command::new(std::env::current_exe().map_err(cannot_restart)?);
    for name in walgs.keys() {
        command.env_remove(name);
    }
    if let Some(file) = file {
        command.env(environment::ENV_FILE_NAMES, file.names_not_overridden().join(","));
        command.env(environment::ENV_FILE_PATH, file.path);
    }
    command.args(&words[1..]).envs(others).env(SETTINGS_READ_MARK, "1");
    Ok(command)
}

impl SettingsFile {
    /// The variables whose values come from this file, because the environment does not set them.
    fn names_not_overridden(&self) -> Vec<&str> {
        let names = self.variables.iter().map(|(name, _)| name.as_str());
        names.filter(|name| std::env::var_os(name).is_none()).collect()
    }
}

fn access_of_command(words: &[OsString]) -> CommandAccess {
    let writes = words.iter().any(|word| WRITING_COMMANDS.iter().any(|command| word == command));
    if writes { CommandAccess::Writes } else { CommandAccess::Reads }
}

/// The program finds its own file through `/proc`, so a missing `/proc` is the likely cause.
fn cannot_restart(error: io::Error) -> Failure {
    invalid_settings(format!("cannot apply the settings: {error}"), "mount /proc")
}
