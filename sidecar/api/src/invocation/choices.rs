//! The options of `tiptoe` whose value is one of a few words.

/// An option whose value is one of a fixed list of words.
pub trait Choice: Copy + 'static {
    const ALL: &[Self];

    /// Gives the word that the command line takes.
    fn as_str(self) -> &'static str;

    /// Finds the choice that is spelled exactly so.
    fn from_word(word: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|choice| choice.as_str() == word)
    }
}

/// How to get the checkpoint that a backup starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckpointMode {
    /// The backup waits for a checkpoint at the server's usual pace.
    Spread,
    /// The backup asks for one at once, which causes a burst of writes.
    Fast,
}

impl Choice for CheckpointMode {
    const ALL: &[Self] = &[Self::Spread, Self::Fast];

    fn as_str(self) -> &'static str {
        match self {
            Self::Spread => "spread",
            Self::Fast => "fast",
        }
    }
}

/// How data is compressed before it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Lz4,
    Zstd,
    None,
}

impl Choice for Compression {
    const ALL: &[Self] = &[Self::Lz4, Self::Zstd, Self::None];

    fn as_str(self) -> &'static str {
        match self {
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
            Self::None => "none",
        }
    }
}

/// The type of backup that is asked for. The one that is taken may still be full, if there is no sound parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestedBackupType {
    /// The backup is incremental unless a full one is due.
    Auto,
    Full,
    Incremental,
}

impl Choice for RequestedBackupType {
    const ALL: &[Self] = &[Self::Auto, Self::Full, Self::Incremental];

    fn as_str(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Full => "full",
            Self::Incremental => "incremental",
        }
    }
}

/// What a restore does with PostgreSQL's `archive_mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchiveMode {
    /// It stays as the source had it.
    Keep,
    /// It is turned off, so that the copy never writes to its source's archive.
    Off,
}

impl Choice for ArchiveMode {
    const ALL: &[Self] = &[Self::Keep, Self::Off];

    fn as_str(self) -> &'static str {
        match self {
            Self::Keep => "keep",
            Self::Off => "off",
        }
    }
}
