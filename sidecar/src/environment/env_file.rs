//! Reading a `wal-g.env`. No message repeats a value, which may be a secret.
//!
//! The usual crates expand `$NAME` otherwise than a shell does, and an unset one to nothing, which cuts a password short.

use std::path::Path;

use crate::reporting::error::{Result, invalid_settings, unreadable};

const MAX_BYTES: usize = 1 << 20;
/// Linux's limit on one variable.
const MAX_VALUE_BYTES: usize = 128 << 10;
const BLANKS: [char; 2] = [' ', '\t'];

pub fn read(path: &Path) -> Result<Vec<(String, String)>> {
    parse(&std::fs::read(path).map_err(|error| unreadable(path, error))?).map_err(|cause| {
        let hint = "save it as UTF-8 with one NAME=value a line, and put values that hold blanks or $ in single quotes";
        invalid_settings(format!("cannot use {}: {cause}", path.display()), hint)
    })
}

type Parsed<T> = std::result::Result<T, String>;

pub fn parse(bytes: &[u8]) -> Parsed<Vec<(String, String)>> {
    if bytes.contains(&0) {
        return Err("it is UTF-16, or not text".into());
    }
    if bytes.len() > MAX_BYTES {
        return Err("it is larger than 1 MiB".into());
    }
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace('\r', "\n");
    let (mut rest, mut settings) = (text.trim_start_matches('\u{feff}'), Vec::<(String, String)>::new());
    loop {
        rest = rest.trim_start();
        if rest.is_empty() {
            return Ok(settings);
        }
        if rest.starts_with('#') {
            rest = rest.trim_start_matches(|c| c != '\n');
            continue;
        }
        let line = rest.strip_prefix("export ").unwrap_or(rest).trim_start_matches(BLANKS);
        let (name, line) = split_name(line);
        let Some(line) = line.trim_start_matches(BLANKS).strip_prefix('=').filter(|_| !name.is_empty()) else {
            let which = settings.last().map_or("the first setting".into(), |(it, _)| format!("the setting after {it}"));
            return Err(format!("{which} is not NAME=value"));
        };
        rest = line;
        let value = take_value(&mut rest, &settings).map_err(|cause| format!("the value of {name} {cause}"))?;
        settings.push((name.to_owned(), value));
    }
}

fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()))
}

fn take_value(rest: &mut &str, earlier: &[(String, String)]) -> Parsed<String> {
    let is_end = |text: &str| text.trim_start_matches(BLANKS).chars().next().is_none_or(|c| c == '\n' || c == '#');
    if !rest.starts_with(BLANKS) || !is_end(rest) {
        *rest = rest.trim_start_matches(BLANKS);
    }
    let (mut value, mut quote) = (String::new(), None);
    while let Some(c) = take_char(rest) {
        match (quote, c) {
            _ if value.len() > MAX_VALUE_BYTES => return Err("is longer than 128 KiB".into()),
            (_, char::REPLACEMENT_CHARACTER) => return Err("is not UTF-8".into()),
            (Some(open), _) if open == c => quote = None,
            (Some('\''), _) => value.push(c),
            (None, '\'' | '"') => quote = Some(c),
            (None, '\n') => break,
            (None, ' ' | '\t') if is_end(rest) => break,
            (None, ' ' | '\t') => return Err("holds a blank outside quotes".into()),
            (Some(_), '\\') if rest.starts_with('n') => value.extend(take_char(rest).map(|_| '\n')),
            (_, '\\') if rest.starts_with(['\\', '$', '"', '\'', ' ']) => value.extend(take_char(rest)),
            (_, '$') => value += &take_variable(rest, earlier)?,
            _ => value.push(c),
        }
    }
    if quote.is_some() { Err("has no closing quote".into()) } else { Ok(value) }
}

fn take_char(rest: &mut &str) -> Option<char> {
    rest.chars().next().inspect(|c| *rest = &rest[c.len_utf8()..])
}

/// What follows a `$`. The environment outranks the file, as it does for the settings themselves.
fn take_variable(rest: &mut &str, earlier: &[(String, String)]) -> Parsed<String> {
    let (name, after) = match rest.strip_prefix('{').map(split_name) {
        Some((name, after)) => (name, after.strip_prefix('}').ok_or("has a ${ that is not ${NAME}")?),
        None => split_name(rest),
    };
    if name.is_empty() {
        return Ok("$".into());
    }
    *rest = after;
    let own = || earlier.iter().rfind(|(other, _)| other == name).map(|(_, value)| value.clone());
    std::env::var(name).ok().or_else(own).ok_or_else(|| "has a $ that names no variable".into())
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
