//! libpq's password file: `host:port:database:user:password` lines, with `*` and backslash escapes.

/// `wanted` is host, port, database and user.
pub fn find(contents: &str, wanted: [&str; 4]) -> Option<String> {
    contents.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let fields = split(line);
        let matches = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(4).filter(|_| matches)
    })
}

fn split(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut chars) = (Vec::new(), String::new(), line.chars());
    while let Some(c) = chars.next() {
        match c {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(chars.next().unwrap_or(c)),
            _ => field.push(c),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_line_wins() {
        let file = "# note\r\nother:*:*:*:no\r\n*:5432:*:tiptoe:a\\:b\\\\c\r\n*:*:*:*:late\r\n";
        assert_eq!(find(file, ["db", "5432", "postgres", "tiptoe"]).as_deref(), Some("a:b\\c"));
        assert_eq!(find("db:5432:*:tiptoe", ["db", "5432", "postgres", "tiptoe"]), None);
    }
}
