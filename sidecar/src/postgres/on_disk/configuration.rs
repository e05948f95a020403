//! The syntax of PostgreSQL's configuration files, as far as is needed to find settings and the files that they name.

use std::path::{Component, Path, PathBuf};

pub const SETTINGS_NAME: &str = "postgresql.conf";
pub const HBA_NAME: &str = "pg_hba.conf";
pub const IDENT_NAME: &str = "pg_ident.conf";
/// The settings that name TLS files. Unlike in an include, a relative path in them starts at the data directory.
pub const TLS_FILE_SETTINGS: [&str; 5] =
    ["ssl_cert_file", "ssl_key_file", "ssl_ca_file", "ssl_crl_file", "ssl_dh_params_file"];
/// The defaults of `ssl_cert_file` and `ssl_key_file`.
pub const DEFAULT_TLS_FILES: [&str; 2] = ["server.crt", "server.key"];

/// Any number of these may stand between a setting's name and its value.
const SEPARATORS: [char; 3] = ['=', ' ', '\t'];

/// Where a running server reads its three configuration files from.
#[derive(Clone)]
pub struct ConfigFilePaths {
    /// `config_file`, usually named `postgresql.conf`.
    pub settings: PathBuf,
    /// `hba_file`, usually named `pg_hba.conf`.
    pub hba: PathBuf,
    /// `ident_file`, usually named `pg_ident.conf`.
    pub ident: PathBuf,
}

/// What the path in an include directive stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IncludeKind {
    File,
    FileIfExists,
    /// Every file in the directory whose name ends in `.conf`.
    Directory,
}

/// A setting, or an include directive in any of the three kinds of file.
#[derive(Debug, PartialEq, Eq)]
pub struct ConfigLine {
    /// The name in lower case, since PostgreSQL ignores its case.
    pub name: String,
    /// The value without its quotes and escapes.
    pub value: String,
}

impl ConfigLine {
    /// Returns `None` for a comment or a blank line.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let line = String::from_utf8_lossy(line);
        let (name, rest) = line.trim().split_once(SEPARATORS)?;
        if name.starts_with('#') {
            return None;
        }
        let rest = rest.trim_start_matches(SEPARATORS);
        let value = match rest.chars().next() {
            Some(quote_mark @ ('\'' | '"')) => read_quoted_value(&rest[1..], quote_mark),
            _ => read_bare_value(rest),
        };
        Some(Self { name: name.to_ascii_lowercase(), value })
    }

    /// Returns which include directive this is, or `None` for a setting.
    pub fn include(&self) -> Option<IncludeKind> {
        match self.name.as_str() {
            "include" => Some(IncludeKind::File),
            "include_if_exists" => Some(IncludeKind::FileIfExists),
            "include_dir" => Some(IncludeKind::Directory),
            _ => None,
        }
    }
}

/// A value with no quotes ends at a blank or a comment.
fn read_bare_value(text: &str) -> String {
    text.chars().take_while(|character| !character.is_whitespace() && *character != '#').collect()
}

/// Reads `text`, which follows an opening `quote_mark`, up to the closing one.
///
/// A doubled mark stands for itself. A backslash escapes the next character only between single quotes.
fn read_quoted_value(text: &str, quote_mark: char) -> String {
    let mut value = String::new();
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        if character == '\\' && quote_mark == '\'' {
            value.extend(characters.next());
            continue;
        }
        if character == quote_mark {
            let is_doubled = characters.next_if_eq(&quote_mark).is_some();
            if !is_doubled {
                break;
            }
        }
        value.push(character);
    }
    value
}

/// Splits a file at each newline. It need not be UTF-8, and joining the lines with newlines gives it back unchanged.
pub fn lines(contents: &[u8]) -> impl Iterator<Item = &[u8]> {
    contents.split(|byte| *byte == b'\n')
}

/// Returns the files that a line of `pg_hba.conf` names as `@FILE`. Each holds a list of roles or databases.
pub fn name_list_files(line: &[u8]) -> Vec<String> {
    let line = String::from_utf8_lossy(line);
    let before_comment = line.split('#').next().unwrap_or_default();
    let words = before_comment.split([' ', '\t', ',']);
    words.filter_map(|word| word.trim().strip_prefix('@')).map(String::from).collect()
}

/// Quotes and escapes a value as `postgresql.conf` takes it.
pub fn quote(value: &str) -> String {
    let escaped = value.replace('\\', r"\\").replace('\'', "''").replace('\n', r"\n");
    format!("'{escaped}'")
}

/// Returns the path that `reference` means in a file that lies in `dir`.
///
/// Like PostgreSQL, this takes `..` by the text alone, and follows no links.
pub fn resolve(dir: &Path, reference: &str) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in dir.join(reference).components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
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
            let expected = ConfigLine { name: name.into(), value: value.into() };
            assert_eq!(ConfigLine::parse(text.as_bytes()), Some(expected));

            let rewritten = format!("{name} = {}", quote(value));
            assert_eq!(ConfigLine::parse(rewritten.as_bytes()).unwrap().value, value);
        }
    }

    #[test]
    fn comments_and_blank_lines_say_nothing() {
        assert_eq!(ConfigLine::parse(b"#include 'x'"), None);
        assert_eq!(ConfigLine::parse(b" \r"), None);
        assert_eq!(name_list_files(b"host all @admins,+ops all md5 # @old"), ["admins"]);
    }

    #[test]
    fn a_reference_is_resolved_by_its_text() {
        assert_eq!(resolve("/etc/pg/main".as_ref(), "../common/./x.conf"), Path::new("/etc/pg/common/x.conf"));
    }
}
