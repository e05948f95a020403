//! Connection strings that are given on the command line, where every user of the machine can read them.

/// Whether a connection string has a password, either as a keyword or in a URI's `user:password@`.
pub fn holds_password(conninfo: &str) -> bool {
    let has_keyword = conninfo.replace(char::is_whitespace, "").contains("password=");
    let is_uri = conninfo.contains("://");
    // The first colon ends the URI's scheme.
    let login_has_colon = conninfo.split_once('@').is_some_and(|(login, _)| login.matches(':').count() > 1);
    has_keyword || (is_uri && login_has_colon)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_found_in_either_form_of_connection_string() {
        for (conninfo, expected) in [
            ("host=db-0 user=replicator passfile=/etc/pgpass", false),
            ("host=db-0 password = secret", true),
            ("postgresql://replicator@db-0:5432/postgres", false),
            ("postgresql://replicator:secret@db-0/postgres", true),
            ("postgresql://db-0/postgres?password=secret", true),
        ] {
            assert_eq!(holds_password(conninfo), expected, "{conninfo}");
        }
    }
}
