//! Reading a `wal-g.env`. No message repeats a value, which may be a secret.
//!
//! The usual crates expand `$NAME` otherwise than a shell does, and an unset one to nothing, which cuts a password short.

use std::path::Path;

use crate::reporting::error::{Result, invalid_settings, unreadable};

const MAX_BYTES: usize = 1 << 20;
/// Linux allows no longer variable.
const MAX_VALUE_BYTES: usize = 128 << 10;
const BLANKS: [char; 2] = [' ', '\t'];

/// Returns each setting's name and value, in the file's order.
pub fn read(path: &Path) -> Result<Vec<(String, String)>> {
    let bytes = std::fs::read(path).map_err(|error| unreadable(path, error))?;
    parse(&bytes).map_err(|cause| {
        let hint = "save it as UTF-8 with one NAME=value a line, and put values that hold blanks or $ in single quotes";
        invalid_settings(format!("cannot use {}: {cause}", path.display()), hint)
    })
}

/// The error says what is wrong, in words that continue the caller's sentence.
type Parsed<T> = std::result::Result<T, String>;

pub fn parse(bytes: &[u8]) -> Parsed<Vec<(String, String)>> {
    if bytes.contains(&0) {
        return Err("it is UTF-16, or not text".into());
    }
    if bytes.len() > MAX_BYTES {
        return Err("it is larger than 1 MiB".into());
    }
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace('\r', "\n");
    let mut parser = EnvFileParser { rest: text.trim_start_matches('\u{feff}'), settings: Vec::new() };
    loop {
        parser.rest = parser.rest.trim_start();
        match parser.rest.chars().next() {
            None => return Ok(parser.settings),
            Some('#') => parser.rest = parser.rest.trim_start_matches(|character| character != '\n'),
            Some(_) => parser.take_setting()?,
        }
    }
}

struct EnvFileParser<'a> {
    /// The text that has not been read yet.
    rest: &'a str,
    settings: Vec<(String, String)>,
}

impl EnvFileParser<'_> {
    /// Reads `NAME=value` or `export NAME=value`.
    fn take_setting(&mut self) -> Parsed<()> {
        let line = self.rest.strip_prefix("export ").unwrap_or(self.rest);
        let (name, after_name) = split_off_name(line.trim_start_matches(BLANKS));
        match after_name.trim_start_matches(BLANKS).strip_prefix('=') {
            Some(after_equals) if !name.is_empty() => self.rest = after_equals,
            // The line itself may be a secret, so the message names the one before it.
            _ => {
                return Err(match self.settings.last() {
                    Some((previous_name, _)) => format!("the setting after {previous_name} is not NAME=value"),
                    None => "the first setting is not NAME=value".into(),
                });
            }
        }
        let value = self.take_value().map_err(|cause| format!("the value of {name} {cause}"))?;
        self.settings.push((name.to_owned(), value));
        Ok(())
    }

    /// Reads a value with a shell's rules for quotes, backslashes and variables.
    fn take_value(&mut self) -> Parsed<String> {
        // Blanks before a value mean nothing, but a blank before `#` makes it a comment.
        if !self.is_at_end_of_line() {
            self.rest = self.rest.trim_start_matches(BLANKS);
        }
        let mut value = String::new();
        let mut open_quote = None;
        while let Some(character) = self.take_character() {
            if value.len() > MAX_VALUE_BYTES {
                return Err("is longer than 128 KiB".into());
            }
            match (open_quote, character) {
                (_, char::REPLACEMENT_CHARACTER) => return Err("is not UTF-8".into()),
                (Some(quote), _) if quote == character => open_quote = None,
                (Some('\''), _) => value.push(character),
                (None, '\'' | '"') => open_quote = Some(character),
                (None, '\n') => break,
                (None, ' ' | '\t') if self.is_at_end_of_line() => break,
                (None, ' ' | '\t') => return Err("holds a blank outside quotes".into()),
                (Some(_), '\\') if self.rest.starts_with('n') => {
                    self.take_character();
                    value.push('\n');
                }
                (_, '\\') if self.rest.starts_with(['\\', '$', '"', '\'', ' ']) => value.extend(self.take_character()),
                (_, '$') => value += &self.take_variable()?,
                _ => value.push(character),
            }
        }
        if open_quote.is_some() {
            return Err("has no closing quote".into());
        }
        Ok(value)
    }

    /// Whether only blanks and perhaps a comment are left of the line.
    fn is_at_end_of_line(&self) -> bool {
        matches!(self.rest.trim_start_matches(BLANKS).chars().next(), None | Some('\n' | '#'))
    }

    fn take_character(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    /// Reads the name that follows a `$`, and returns that variable's value.
    fn take_variable(&mut self) -> Parsed<String> {
        let (name, after_name) = match self.rest.strip_prefix('{').map(split_off_name) {
            Some((name, rest)) => (name, rest.strip_prefix('}').ok_or("has a ${ that is not ${NAME}")?),
            None => split_off_name(self.rest),
        };
        if name.is_empty() {
            return Ok("$".into());
        }
        self.rest = after_name;
        // The environment outranks the file, as it does for the settings themselves.
        if let Ok(value) = std::env::var(name) {
            return Ok(value);
        }
        match self.settings.iter().rfind(|(earlier_name, _)| earlier_name == name) {
            Some((_, value)) => Ok(value.clone()),
            None => Err("has a $ that names no variable".into()),
        }
    }
}

/// Returns the variable's name that `text` starts with, which may be empty, and the text after it.
fn split_off_name(text: &str) -> (&str, &str) {
    let end = text.find(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    text.split_at(end.unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_the_same_however_it_was_saved() {
        let clean = parse(b"A=1\nB=x/y+z=\n").unwrap();
        for text in ["\u{feff}A=1\r\nB=x/y+z=\r\n", "# note\n\nexport A='1' # one\n  B = \"x/y+z=\"", "A=1\rB=x/y+z= "]
        {
            assert_eq!(parse(text.as_bytes()).unwrap(), clean, "{text:?}");
        }
        assert_eq!(parse(b"A=1\ntop secret").unwrap_err(), "the setting after A is not NAME=value");
        assert_eq!(parse(b"A=1\nB=top secret").unwrap_err(), "the value of B holds a blank outside quotes");
        assert!(parse(b"\xff\xfeA\0=\0").unwrap_err().contains("UTF-16"));
    }

    #[test]
    fn a_dollar_is_expanded_or_kept_but_never_dropped() {
        let value = |text: &str| parse(format!("MY_BUCKET=b\nX={text}").as_bytes()).map(|mut all| all.remove(1).1);
        for (text, wanted) in [
            ("s3://$MY_BUCKET/x", "s3://b/x"),
            ("\"$MY_BUCKET\"", "b"),
            ("${MY_BUCKET}c", "bc"),
            ("'pa$word'", "pa$word"),
            ("pa\\$word$", "pa$word$"),
            ("a#b # note", "a#b"),
            (" # note", ""),
            ("\"two\nlines\"", "two\nlines"),
        ] {
            assert_eq!(value(text).as_deref(), Ok(wanted));
        }
        assert_eq!(value("pa$word").unwrap_err(), "the value of X has a $ that names no variable");
    }
}
