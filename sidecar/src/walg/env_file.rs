//! Reading a `wal-g.env`. No message repeats a value, which may be a secret.

use std::path::Path;

use crate::error::{Result, invalid_settings, unreadable};

pub fn read(path: &Path) -> Result<Vec<(String, String)>> {
    parse(&std::fs::read(path).map_err(|error| unreadable(path, error))?).map_err(|cause| {
        let hint = "save it as UTF-8 with one NAME=value a line, and quote values that hold blanks";
        invalid_settings(format!("cannot use {}: {cause}", path.display()), hint)
    })
}

fn parse(bytes: &[u8]) -> std::result::Result<Vec<(String, String)>, String> {
    if bytes.contains(&0) {
        return Err("it is UTF-16, or not text".into());
    }
    // The parser takes a blank at the very end for an unfinished line.
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace('\r', "\n") + "\n";
    let mut settings: Vec<(String, String)> = Vec::new();
    for setting in dotenvy::from_read_iter(text.trim_start_matches('\u{feff}').as_bytes()) {
        let after =
            || settings.last().map_or("the first setting".into(), |(name, _)| format!("the setting after {name}"));
        let (name, value) = setting.map_err(|_| format!("{} is not NAME=value", after()))?;
        if value.contains(char::REPLACEMENT_CHARACTER) {
            return Err(format!("the value of {name} is not UTF-8"));
        }
        settings.push((name, value));
    }
    Ok(settings)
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
        assert_eq!(parse(b"A=1\nB=top secret").unwrap_err(), "the setting after A is not NAME=value");
        assert!(parse(b"\xff\xfeA\0=\0").unwrap_err().contains("UTF-16"));
    }
}
