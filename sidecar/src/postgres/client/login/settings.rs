//! Reading where and as whom to log in from the `PG*` variables and from libpq's files in the home directory.

use std::env;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use super::passfile::{self, PassfileQuery};
use super::tls::{ClientCertificateFiles, SslMode, TlsSettings};
use crate::environment::{self, credential, trimmed, variable};
use crate::reporting::error::{Result, invalid_settings};

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Where the usual builds of PostgreSQL put their socket.
const SOCKET_DIRS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// All that is needed to connect. Comparing two shows whether a password has been rotated.
#[derive(PartialEq, Eq)]
pub struct Login {
    /// A host's name or address, or the directory of a Unix socket.
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) user: String,
    pub(super) database: String,
    pub(super) password: Option<String>,
    pub(super) connect_timeout: Duration,
    pub(super) tls: TlsSettings,
}

/// Whether the user has said anything about a server.
pub fn is_configured() -> bool {
    let names = ["PGHOST", "PGPORT", "PGUSER", "PGPASSWORD", "PGPASSWORD_FILE", "PGPASSFILE"];
    names.iter().any(|name| variable(name).is_some())
}

impl Login {
    /// Reads the settings as they are at this moment, so a later call sees credentials that have been rotated.
    pub fn from_environment() -> Result<Self> {
        let port = number_variable("PGPORT")?.unwrap_or(DEFAULT_PORT);
        let host = variable("PGHOST").unwrap_or_else(|| default_host(port));
        let user = read_user();
        let database = variable("PGDATABASE").unwrap_or_else(|| "postgres".to_owned());
        let passfile_query = PassfileQuery { host: &host, port, database: &database, user: &user };
        let password = environment::password("PGPASSWORD").or_else(|| password_from_passfile(passfile_query));
        let tls = read_tls_settings(&host)?;
        let connect_timeout = read_connect_timeout()?;
        Ok(Self { host, port, user, database, password, connect_timeout, tls })
    }

    /// Returns `host:port`, for messages.
    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

/// Returns the first usual directory that has a socket for the port, or else `localhost`.
fn default_host(port: u16) -> String {
    let socket_dir = SOCKET_DIRS.into_iter().find(|dir| Path::new(&format!("{dir}/.s.PGSQL.{port}")).exists());
    socket_dir.unwrap_or("localhost").to_owned()
}

fn is_socket_dir(host: &str) -> bool {
    host.starts_with('/')
}

fn read_user() -> String {
    let given_user = credential("PGUSER").and_then(|user| trimmed(&user));
    given_user.or_else(|| variable("USER")).unwrap_or_else(|| "postgres".to_owned())
}

/// A file that is missing or unreadable gives no password.
fn password_from_passfile(query: PassfileQuery) -> Option<String> {
    let path = path_variable_or_home_file("PGPASSFILE", ".pgpass")?;
    let contents = std::fs::read_to_string(path).ok()?;
    let password = passfile::find_password(&contents, query);
    if password.is_none() && is_socket_dir(query.host) {
        // As in libpq, a line for `localhost` serves for a Unix socket too.
        return passfile::find_password(&contents, PassfileQuery { host: "localhost", ..query });
    }
    password
}

fn read_tls_settings(host: &str) -> Result<TlsSettings> {
    // PostgreSQL offers no TLS on a Unix socket.
    let mode = if is_socket_dir(host) { SslMode::Disable } else { read_ssl_mode()? };
    let root_certificate = path_variable_or_home_file("PGSSLROOTCERT", ".postgresql/root.crt");
    let certificate = path_variable_or_home_file("PGSSLCERT", ".postgresql/postgresql.crt");
    let key = path_variable_or_home_file("PGSSLKEY", ".postgresql/postgresql.key");
    let client_certificate = match (certificate, key) {
        (Some(certificate), Some(key)) => Some(ClientCertificateFiles { certificate, key }),
        _ => None,
    };
    Ok(TlsSettings { mode, root_certificate, client_certificate })
}

fn read_ssl_mode() -> Result<SslMode> {
    match variable("PGSSLMODE").as_deref() {
        Some("disable") => Ok(SslMode::Disable),
        Some("allow" | "prefer") | None => Ok(SslMode::Prefer),
        Some("require") => Ok(SslMode::Require),
        Some("verify-ca") => Ok(SslMode::VerifyCa),
        Some("verify-full") => Ok(SslMode::VerifyFull),
        Some(unknown) => Err(invalid_settings(
            format!("PGSSLMODE is {unknown:?}"),
            "choose disable, prefer, require, verify-ca or verify-full",
        )),
    }
}

/// libpq takes 0 to mean no limit, but a login here always has one.
fn read_connect_timeout() -> Result<Duration> {
    match number_variable("PGCONNECT_TIMEOUT")? {
        None | Some(0) => Ok(DEFAULT_CONNECT_TIMEOUT),
        Some(seconds) => Ok(Duration::from_secs(seconds)),
    }
}

/// Returns `None` if the variable is not set, and fails if it is set to anything but a number.
fn number_variable<T: FromStr>(name: &str) -> Result<Option<T>> {
    let Some(text) = variable(name) else {
        return Ok(None);
    };
    match text.parse() {
        Ok(number) => Ok(Some(number)),
        Err(_) => Err(invalid_settings(format!("{name} is {text:?}"), "set it to a whole number")),
    }
}

/// Returns the path in the variable `name`. If that is not set, returns the file in the home directory, if it exists.
fn path_variable_or_home_file(name: &str, path_in_home: &str) -> Option<PathBuf> {
    if let Some(path) = variable(name) {
        return Some(PathBuf::from(path));
    }
    let path = env::home_dir()?.join(path_in_home);
    path.exists().then_some(path)
}
