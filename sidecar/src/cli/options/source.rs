//! The options that say what to back up.
//!
//! The comments on the fields are the help text.

use std::path::PathBuf;

use crate::reporting::error::{Result, invalid_settings};
use crate::source::{SourceAddress, SourceMode};

#[derive(clap::Args)]
pub struct SourceArgs {
    /// The data directory [default: what the server reports]
    data_dir: Option<PathBuf>,

    /// Whether to log in to a server
    #[arg(long, value_enum, default_value = "auto")]
    mode: SourceMode,

    /// Look up the data directory and every link in it as if DIR were /
    #[arg(long, value_name = "DIR", default_value = "/", hide_default_value = true)]
    root: PathBuf,
}

impl SourceArgs {
    /// Fails if the options contradict each other.
    pub fn address(&self) -> Result<SourceAddress> {
        if self.mode == SourceMode::Offline && self.data_dir.is_none() {
            return Err(invalid_settings("an offline backup has no server to ask for its directory", "name DATA_DIR"));
        }
        Ok(SourceAddress { path: self.data_dir.clone(), root: self.root.clone(), mode: self.mode })
    }
}
