//! wal-g's command lines, rewritten as tiptoe's.

use std::ffi::OsString;

use clap::Parser;

#[derive(Parser)]
#[command(name = "tiptoe")]
enum Script {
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

/// `words` start with the command.
pub fn is_walgs(words: &[OsString]) -> bool {
    let is_own = |it: &str| it == "backup-list" || <Script as clap::Subcommand>::has_subcommand(it);
    is_retain(words) || words.first().and_then(|command| command.to_str()).is_some_and(is_own)
}

fn is_retain(words: &[OsString]) -> bool {
    words.first().is_some_and(|command| command == "delete") && words.contains(&"retain".into())
}

/// `words` start with the command. `None` if it is not one that needs rewriting.
pub fn rewrite(words: &[OsString], has_deltas: bool) -> Option<clap::error::Result<Vec<OsString>>> {
    let command = words.first()?.to_str()?;
    if is_retain(words) {
        let rest = words[1..].iter().filter(|word| *word != "retain" && *word != "--use-sentinel-time").cloned();
        return Some(Ok(["delete-retain".into()].into_iter().chain(rest).collect()));
    }
    <Script as clap::Subcommand>::has_subcommand(command).then(|| {
        let line = |options: &str, operands: Vec<OsString>| {
            options.split_whitespace().chain(["--"]).map(OsString::from).chain(operands).collect::<Vec<_>>()
        };
        Ok(match Script::try_parse_from(["tiptoe".into()].iter().chain(words))? {
            Script::BackupPush { data_dir, full, permanent, .. } => {
                let kind = if full || !has_deltas { "full" } else { "incremental" };
                let pin = if permanent { "--pin" } else { "" };
                line(&format!("backup --mode=online --checkpoint=fast --type={kind} {pin}"), Vec::from_iter(data_dir))
            }
            Script::BackupFetch { target_dir, name, .. } => {
                let mut words = line("restore --bare", vec![target_dir]);
                words.splice(1..1, (name != "LATEST").then(|| format!("--backup={name}").into()));
                words
            }
            Script::WalPush { path } => line("wal push", vec![path]),
            Script::WalFetch { name, destination } => line("wal fetch --wal-g", vec![name, destination]),
        })
    })
}
