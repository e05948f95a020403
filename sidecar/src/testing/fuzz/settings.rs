//! The files of settings that people write.

use super::Case;
use crate::environment::config_file::ConfigFile;
use crate::environment::env_file;

pub fn env_files() -> Case {
    let sample = "\u{feff}# note\r\nexport A='x y' # z\nB=\"$A ${A}\\n\"\nC=s3://é/\\$\n";
    Box::new(move |mutator| env_file::parse(&mutator.bytes(sample.as_bytes())).is_ok())
}

pub fn config_files() -> Case {
    let sample = "\u{feff}# note\r\nkeep-within = 14d # z\n\n[main]\nrepo = \"s3://é/ #\"\nPGUSER='a b'\n[other]\n";
    Box::new(move |mutator| ConfigFile::parse(&mutator.bytes(sample.as_bytes())).is_ok())
}
