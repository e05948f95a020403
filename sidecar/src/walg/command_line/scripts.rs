//! Rewriting wal-g's command lines as tiptoe's, so that scripts which call wal-g keep working.
//!
//! Throughout, `words` are the command line without the program's name, so they start with the command.

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};
use tiptoe_api::event::BackupType;

/// The words that can follow wal-g's `delete`.
const DELETE_FORMS: [&str; 5] = ["retain", "before", "garbage", "target", "everything"];

// These are the commands of wal-g's that have a counterpart in tiptoe. The doc comments are their help text.
#[derive(Parser)]
#[command(name = "tiptoe")]
enum WalgCommand {
    /// Take a backup, as wal-g does
    BackupPush {
        data_dir: Option<OsString>,
        #[arg(short, long)]
        full: bool,
        #[arg(short, long)]
        permanent: bool,
        /// Pages are always verified
        #[arg(short, long, short_alias = 's', alias = "store-all-corrupt", overrides_with = "verify")]
        verify: bool,
        /// These have no effect
        #[arg(short = 'r', long = "rating-composer", short_aliases = ['c', 'b'], action = clap::ArgAction::Count,
              aliases = ["copy-composer", "database-composer", "without-files-metadata"])]
        composer: u8,
    },
    /// Restore a backup's files, and leave the recovery settings to you
    BackupFetch {
        target_dir: OsString,
        /// A backup's name, or LATEST
        name: String,
        /// These have no effect
        #[arg(long, alias = "skip-redundant-tars", action = clap::ArgAction::Count)]
        reverse_unpack: u8,
    },
    /// For archive_command
    WalPush { path: OsString },
    /// For restore_command; exits with 74 if the file is absent
    WalFetch { name: OsString, destination: OsString },
}

/// Whether `words` are a command line of wal-g's.
pub fn is_walg_command(words: &[OsString]) -> bool {
    let Some(command) = command_name(words) else { return false };
    command == "backup-list" || WalgCommand::has_subcommand(command) || delete_form(words).is_some()
}

/// Returns tiptoe's words for a command line of wal-g's, or `None` if `words` need no rewriting. `default_type` is the
/// type of backup that `backup-push` takes without `--full`.
pub fn rewrite(words: &[OsString], default_type: BackupType) -> clap::error::Result<Option<Vec<OsString>>> {
    if let Some(form) = delete_form(words) {
        return rewrite_delete(words, form).map(Some);
    }
    if !command_name(words).is_some_and(WalgCommand::has_subcommand) {
        return Ok(None);
    }
    let program = OsString::from("tiptoe");
    let command = WalgCommand::try_parse_from([&program].into_iter().chain(words))?;
    Ok(Some(command.into_own_words(default_type)))
}

fn command_name(words: &[OsString]) -> Option<&str> {
    words.first()?.to_str()
}

/// Gives the form of wal-g's `delete` that `words` have, if any.
///
/// A backup or an option's value may have a form's name too. So a form other than `retain` counts only in a line that
/// tiptoe's own `delete ID` would refuse: one with `--confirm`, or with an operand right after the form.
fn delete_form(words: &[OsString]) -> Option<&'static str> {
    if command_name(words) != Some("delete") {
        return None;
    }
    let has_word = |wanted: &str| words.iter().any(|word| word == wanted);
    if has_word("retain") {
        return Some("retain");
    }
    let has_second_operand = words.get(2).is_some_and(|word| !word.as_encoded_bytes().starts_with(b"-"));
    let candidates = match words {
        _ if has_word("--confirm") => words,
        [_, first, ..] if has_second_operand => std::slice::from_ref(first),
        _ => return None,
    };
    candidates.iter().find_map(|word| DELETE_FORMS.into_iter().find(|form| word == form))
}

/// tiptoe has a `delete` of its own, so each of wal-g's becomes a hidden command. `--use-sentinel-time` is dropped,
/// since tiptoe orders its backups in only one way.
fn rewrite_delete(words: &[OsString], form: &str) -> clap::error::Result<Vec<OsString>> {
    let refuse = |remedy| {
        let message = format!("tiptoe has no `delete {form}`\nhint: {remedy}\n");
        Err(clap::Error::raw(ErrorKind::InvalidSubcommand, message))
    };
    match form {
        "target" => return refuse("run `tiptoe delete ID`, after which every other backup still restores"),
        "everything" => return refuse("empty the prefix with the store's own tools"),
        _ => {}
    }
    let arguments = words[1..].iter().filter(|word| *word != form && *word != "--use-sentinel-time");
    let mut rewritten = vec![OsString::from(format!("delete-{form}"))];
    rewritten.extend(arguments.cloned());
    Ok(rewritten)
}

impl WalgCommand {
    fn into_own_words(self, default_type: BackupType) -> Vec<OsString> {
        match self {
            Self::BackupPush { data_dir, full, permanent, .. } => {
                let backup_type = if full { BackupType::Full } else { default_type };
                let type_option = format!("--type={}", backup_type.as_str());
                let mut command = vec!["backup", "--mode=online", "--checkpoint=fast", &type_option];
                if permanent {
                    command.push("--pin");
                }
                with_operands(&command, data_dir)
            }
            Self::BackupFetch { target_dir, name, .. } if name == "LATEST" => {
                with_operands(&["restore", "--bare"], [target_dir])
            }
            Self::BackupFetch { target_dir, name, .. } => {
                with_operands(&["restore", &format!("--backup={name}"), "--bare"], [target_dir])
            }
            Self::WalPush { path } => with_operands(&["wal", "push"], [path]),
            Self::WalFetch { name, destination } => with_operands(&["wal", "fetch", "--wal-g"], [name, destination]),
        }
    }
}

/// Puts `--` between a command with its options and its operands, so that no path is taken for an option.
fn with_operands(command: &[&str], operands: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut words: Vec<OsString> = command.iter().map(OsString::from).collect();
    words.push("--".into());
    words.extend(operands);
    words
}
