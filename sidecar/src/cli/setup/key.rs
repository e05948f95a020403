//! `tiptoe key`

use std::path::PathBuf;

use serde_json::json;

use crate::cli::options::repository::RepositoryArgs;
use crate::cli::output::report::Report;
use crate::reporting::error::{Failure, Reason, Result, invalid_settings};
use crate::repository::Repository;
use crate::repository::keys::user_key::{UserKey, UserKeys};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Move the repository from --key-file to a new key, rewriting no data
    Rotate {
        #[arg(long, value_name = "FILE")]
        new_key_file: PathBuf,
    },
}

pub fn run(Command::Rotate { new_key_file }: &Command, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let (old, new) = (repository.keys()?.current, UserKey::read(new_key_file)?);
    if old.as_ref().is_none_or(|old| *old == new) {
        return Err(invalid_settings("rotation takes two different keys", "give the present one with --key-file"));
    }
    let (id, keys) = (new.id(), UserKeys { current: Some(new), previous: old });
    let repository = Repository::open(repository.store(u32::MAX)?, keys)?;
    let location = repository.location();
    let moved = repository.rotate_keys()?.ok_or_else(|| {
        Failure::new(Reason::BackupNotFound, format!("there is no repository at {location}"), "check its address")
    })?;
    let text = format!("{location} now opens with key {id}, and no longer with the old one");
    report.either(text, &json!({"event": "rotated", "keyId": id, "dataKeys": moved}));
    Ok(0)
}
