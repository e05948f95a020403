//! How the user names the source, which is the directory that is backed up or whose WAL is shipped.

use std::path::PathBuf;

/// Where the source is, and whether to log in to a server for it.
#[derive(Clone, Debug)]
pub struct SourceAddress {
    /// The directory. If it is `None`, the server is asked for its data directory.
    pub path: Option<PathBuf>,
    /// The directory that stands for `/`, both for `path` and for every link under it.
    pub root: PathBuf,
    pub mode: SourceMode,
}

/// Whether to log in to a server. The variants' comments are the help text of `--mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum SourceMode {
    /// Online if a server is running on the directory, else offline.
    Auto,
    /// Only a running cluster will do.
    Online,
    /// A stopped cluster or plain files; never log in.
    Offline,
}
