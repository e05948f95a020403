//! The lines of PostgreSQL's configuration files that name other files.

use std::path::{Component, Path, PathBuf};

pub const SETTINGS_NAME: &str = "postgresql.conf";
pub const HBA_NAME: &str = "pg_hba.conf";
pub const IDENT_NAME: &str = "pg_ident.conf";
/// Unlike an include, a relative path in one of these starts at the data directory.
pub const TLS_FILE_SETTINGS: [&str; 5] =
    ["ssl_cert_file", "ssl_key_file", "ssl_ca_file", "ssl_crl_file", "ssl_dh_params_file"];
/// The defaults of the first two.
pub const DEFAULT_TLS_FILES: [&str; 2] = ["server.crt", "server.key"];

/// Where a running server reads its three configuration files from.
#[derive(Clone)]
pub struct MainFiles {
    pub settings: PathBuf,
    pub hba: PathBuf,
    pub ident: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Include {
    File,
    FileIfExists,
    /// Every file in it whose name ends in `.conf`.
    Directory,
}

/// A setting, or an include in any of the three kinds of file.
#[derive(Debug, PartialEq, Eq)]
pub struct Line {
    /// In lower case.
    pub name: String,
    pub value: String,
}

impl Line {
    /// `None` for a comment or a blank line.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let line = String::from_utf8_lossy(line);
        let (name, rest) = line.trim().split_once(['=', ' ', '\t']).filter(|(name, _)| !name.starts_with('#'))?;
        let mut rest = rest.trim_start_matches(['=', ' ', '\t']).chars().peekable();
        let Some(quote) = rest.next_if(|first| matches!(first, '\'' | '"')) else {
            let value = rest.take_while(|c| !c.is_whitespace() && *c != '#').collect();
            return Some(Self { name: name.to_ascii_lowercase(), value });
        };
        let mut value = String::new();
        while let Some(c) = rest.next() {
            match c {
                '\\' if quote == '\'' => value.extend(rest.next()),
                _ if c == quote && rest.next_if_eq(&quote).is_none() => break,
                _ => value.push(c),
            }
        }
        Some(Self { name: name.to_ascii_lowercase(), value })
    }

    pub fn include(&self) -> Option<Include> {
        match self.name.as_str() {
            "include" => Some(Include::File),
            "include_if_exists" => Some(Include::FileIfExists),
            "include_dir" => Some(Include::Directory),
            _ => None,
        }
    }
}

pub fn lines(contents: &[u8]) -> impl Iterator<Item = &[u8]> {
    contents.split(|byte| *byte == b'\n')
}

/// The files of names that `@FILE` stands for in a line of `pg_hba.conf`.
pub fn name_lists(line: &[u8]) -> Vec<String> {
    let line = String::from_utf8_lossy(line);
    let words = line.split('#').next().unwrap_or_default().split([' ', '\t', ',']);
    words.filter_map(|word| word.trim().strip_prefix('@')).map(String::from).collect()
}

/// A value as `postgresql.conf` takes it.
pub fn quote(value: &str) -> String {
    format!("'{}'", value.replace('\\', r"\\").replace('\'', "''").replace('\n', r"\n"))
}

/// What `reference` means in a file that lies in `dir`. Like PostgreSQL, this takes `..` by the text alone.
pub fn resolve(dir: &Path, reference: &str) -> PathBuf {
    let mut resolved = PathBuf::new();
    for part in dir.join(reference).components() {
        match part {
            Component::ParentDir => _ = resolved.pop(),
            _ => resolved.push(part),
        }
    }
    resolved
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_read_however_it_is_spelled() {
        for (text, name, value) in [
            ("include_dir = 'conf.d'\t\t# include files", "include_dir", "conf.d"),
            ("  Include 'it''s \\'here\\' #1.conf'\r", "include", "it's 'here' #1.conf"),
            ("include_if_exists \"a b.conf\"", "include_if_exists", "a b.conf"),
            ("ssl=on#now", "ssl", "on"),
        ] {
            assert_eq!(Line::parse(text.as_bytes()), Some(Line { name: name.into(), value: value.into() }));
            assert_eq!(Line::parse(format!("{name} = {}", quote(value)).as_bytes()).unwrap().value, value);
        }
        assert_eq!([Line::parse(b"#include 'x'"), Line::parse(b" \r")], [None, None]);
        assert_eq!(name_lists(b"host all @admins,+ops all md5 # @old"), ["admins"]);
        assert_eq!(resolve("/etc/pg/main".as_ref(), "../common/./x.conf"), Path::new("/etc/pg/common/x.conf"));
    }
}
