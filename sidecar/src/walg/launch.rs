//! Before the command line is parsed: taking in wal-g's settings and commands.
//!
//! Libraries read the environment too, so the process replaces itself with one that has the translated variables.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{scripts, settings};
use crate::environment;
use crate::environment::env_file;
use crate::reporting::error::{Failure, invalid_settings};

/// Tells the next process that the settings have been taken in.
const READ_MARK: &str = "TIPTOE_SETTINGS_READ";

pub enum Refusal {
    Usage(clap::Error),
    Settings(Failure),
}

/// Removes `--env-file FILE`, or wal-g's `--config FILE`.
fn take_env_file(words: &mut Vec<OsString>) -> Option<PathBuf> {
    let is_option = |word: &str| matches!(word.split('=').next(), Some("--env-file" | "--config"));
    let at = words.iter().take_while(|word| *word != "--").position(|word| word.to_str().is_some_and(is_option))?;
    let word = words.remove(at);
    let attached = word.to_str()?.split_once('=').map(|(_, path)| path.into());
    attached.or_else(|| Some(if at < words.len() { words.remove(at).into() } else { PathBuf::new() }))
}

/// wal-g reads this unasked, and it may ask for encryption. One that is not an env file is then refused.
fn default_file(words: &[OsString]) -> Option<PathBuf> {
    let is_new = environment::variable(READ_MARK).is_none();
    let home = environment::variable("HOME").filter(|_| is_new && words.get(1..).is_some_and(scripts::is_walgs))?;
    ["env", "json", "yaml", "yml", "toml"]
        .iter()
        .map(|it| Path::new(&home).join(format!(".walg.{it}")))
        .find(|it| it.exists())
}

/// Returns the command line to parse, unless the process has been replaced.
pub fn prepare(mut words: Vec<OsString>) -> Result<Vec<OsString>, Refusal> {
    let named = take_env_file(&mut words).or_else(|| environment::variable("WALG_CONFIG_PATH").map(PathBuf::from));
    let path = named.or_else(|| default_file(&words));
    let file = path.as_deref().map(env_file::read).transpose().map_err(Refusal::Settings)?;
    let inherited =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    // As in wal-g, the environment outranks the file.
    let all: BTreeMap<_, _> = file.iter().flatten().cloned().chain(inherited).collect();
    let (theirs, mut ours): (BTreeMap<_, _>, BTreeMap<_, _>) =
        all.into_iter().partition(|(name, _)| settings::is_walgs(name));
    if file.is_none() && theirs.is_empty() {
        let has_deltas = environment::variable("TIPTOE_MAX_INCREMENTALS").is_some();
        let rewritten = scripts::rewrite(words.get(1..).unwrap_or_default(), has_deltas).transpose();
        if let Some(rewritten) = rewritten.map_err(Refusal::Usage)? {
            words.splice(1.., rewritten);
        }
        return Ok(words);
    }

    let writes = ["backup", "backup-push", "wal-push", "push", "ship"].iter().any(|it| words.contains(&it.into()));
    let trimmed = theirs.iter().map(|(name, value)| (name.clone(), value.trim().to_owned())).collect();
    let translation = settings::translate(trimmed, writes).map_err(Refusal::Settings)?;
    if !translation.ignored.is_empty() {
        eprintln!("warning: tiptoe ignores these settings of wal-g's: {}", translation.ignored.join(", "));
    }
    for (name, value) in translation.variables {
        ours.entry(name.to_owned()).or_insert(value);
    }
    let failed =
        |error| Refusal::Settings(invalid_settings(format!("cannot apply the settings: {error}"), "mount /proc"));
    let mut command = Command::new(std::env::current_exe().map_err(failed)?);
    theirs.keys().for_each(|name| _ = command.env_remove(name));
    if let Some((path, file)) = path.zip(file) {
        let from_file = file.iter().map(|(name, _)| name.as_str()).filter(|name| std::env::var_os(name).is_none());
        command.env(environment::ENV_FILE_PATH, path);
        command.env(environment::ENV_FILE_NAMES, from_file.collect::<Vec<_>>().join(","));
    }
    Err(failed(command.args(&words[1..]).envs(ours).env(READ_MARK, "1").exec()))
}
