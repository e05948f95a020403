//! libpq's password file: `host:port:database:user:password` lines, with `*` and backslash escapes.

const BYTE_ORDER_MARK: char = '\u{feff}';

/// The login to find a password for.
#[derive(Clone, Copy)]
pub struct PassfileQuery<'a> {
    pub host: &'a str,
    pub port: u16,
    pub database: &'a str,
    pub user: &'a str,
}

/// Returns the password of the first line that matches.
pub fn find_password(contents: &str, query: PassfileQuery) -> Option<String> {
    let lines = contents.trim_start_matches(BYTE_ORDER_MARK).lines();
    lines.filter(|line| !line.starts_with('#')).find_map(|line| password_if_matching(line, query))
}

fn password_if_matching(line: &str, query: PassfileQuery) -> Option<String> {
    let fields = split_fields(line);
    let [host, port, database, user, password, ..] = fields.as_slice() else {
        return None;
    };
    let is_match = field_matches(host, query.host)
        && field_matches(port, &query.port.to_string())
        && field_matches(database, query.database)
        && field_matches(user, query.user);
    is_match.then(|| password.clone())
}

fn field_matches(field: &str, wanted: &str) -> bool {
    field == "*" || field == wanted
}

/// Splits at each colon that no backslash escapes. A backslash at the end of the line stands for itself.
fn split_fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUERY: PassfileQuery = PassfileQuery { host: "db", port: 5432, database: "postgres", user: "tiptoe" };

    #[test]
    fn the_first_matching_line_wins() {
        let file = "# note\r\nother:*:*:*:no\r\n*:5432:*:tiptoe:a\\:b\\\\c\r\n*:*:*:*:late\r\n";
        assert_eq!(find_password(file, QUERY).as_deref(), Some("a:b\\c"));
    }

    #[test]
    fn a_line_without_a_password_gives_none() {
        assert_eq!(find_password("db:5432:*:tiptoe", QUERY), None);
    }
}
