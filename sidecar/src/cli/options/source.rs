//! The options that say what to back up.

use std::path::PathBuf;

use crate::reporting::error::{Result, invalid_settings};
use crate::source::{Address, Mode};

#[derive(clap::Args)]
pub struct SourceArgs {
    /// The data directory [default: what the server reports]
    data_dir: Option<PathBuf>,

    /// Whether to log in to a server
    #[arg(long, value_enum, default_value = "auto")]
    mode: Mode,

    /// Look up the data directory and every link in it as if DIR were /
    #[arg(long, value_name = "DIR", default_value = "/", hide_default_value = true)]
    root: PathBuf,
}

impl SourceArgs {
    pub fn address(&self) -> Result<Address> {
        if self.mode == Mode::Offline && self.data_dir.is_none() {
            return Err(invalid_settings("an offline backup has no server to ask for its directory", "name DATA_DIR"));
        }
        Ok(Address { path: self.data_dir.clone(), root: self.root.clone(), mode: self.mode })
    }
}
