//! Logging in, from the usual `PG*` variables.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::task::AbortHandle;
use tokio_postgres::config::SslMode as WireMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config};

use super::passfile;
use super::tls::{self, SslMode};
use crate::environment::{credential, trimmed, variable};
use crate::reporting::error::{Failure, Reason, Result, chain, invalid_settings};

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct Connection {
    pub client: Client,
    /// Closes the socket from any thread, even in the middle of a query.
    pub closer: AbortHandle,
}

#[derive(PartialEq, Eq)]
pub struct Login {
    host: String,
    port: u16,
    user: String,
    database: String,
    password: Option<String>,
    timeout: Duration,
    tls: tls::Settings,
}

fn number<T: std::str::FromStr>(name: &str) -> Result<Option<T>> {
    let refuse = |text: &str| invalid_settings(format!("{name} is {text:?}"), "set it to a whole number");
    variable(name).map(|text| text.parse().map_err(|_| refuse(&text))).transpose()
}

fn home_file(name: &str) -> Option<PathBuf> {
    env::home_dir().map(|home| home.join(name)).filter(|path| path.exists())
}

/// Whether the user has said anything about a server.
pub fn is_configured() -> bool {
    ["PGHOST", "PGPORT", "PGUSER", "PGPASSWORD", "PGPASSWORD_FILE", "PGPASSFILE"]
        .iter()
        .any(|name| variable(name).is_some())
}

impl Login {
    pub fn from_environment() -> Result<Self> {
        let port = number("PGPORT")?.unwrap_or(5432);
        let socket_dir = |dir: &&str| std::path::Path::new(&format!("{dir}/.s.PGSQL.{port}")).exists();
        let host = variable("PGHOST").unwrap_or_else(|| {
            ["/var/run/postgresql", "/tmp"].into_iter().find(socket_dir).unwrap_or("localhost").into()
        });
        let user = credential("PGUSER").and_then(|name| trimmed(&name));
        let user = user.or_else(|| variable("USER")).unwrap_or_else(|| "postgres".into());
        let database = variable("PGDATABASE").unwrap_or_else(|| "postgres".into());
        // Blanks may be part of a password; the newline that `echo` leaves in a Secret is not.
        let password = credential("PGPASSWORD").map(|text| text.trim_end_matches(['\r', '\n']).to_owned());
        let password = password.filter(|text| !text.is_empty()).or_else(|| {
            let file = variable("PGPASSFILE").map(PathBuf::from).or_else(|| home_file(".pgpass"))?;
            let contents = std::fs::read_to_string(file).ok()?;
            let find = |host| passfile::find(&contents, [host, &port.to_string(), &database, &user]);
            find(&host).or_else(|| host.starts_with('/').then(|| find("localhost"))?)
        });
        let mode = match variable("PGSSLMODE").as_deref().unwrap_or("prefer") {
            _ if host.starts_with('/') => SslMode::Disable,
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            "require" => SslMode::Require,
            "verify-ca" => SslMode::VerifyCa,
            "verify-full" => SslMode::VerifyFull,
            other => {
                let hint = "choose disable, prefer, require, verify-ca or verify-full";
                return Err(invalid_settings(format!("PGSSLMODE is {other:?}"), hint));
            }
        };
        let file = |name, default| variable(name).map(PathBuf::from).or_else(|| home_file(default));
        let tls = tls::Settings {
            mode,
            root_certificate: file("PGSSLROOTCERT", ".postgresql/root.crt"),
            certificate_and_key: file("PGSSLCERT", ".postgresql/postgresql.crt")
                .zip(file("PGSSLKEY", ".postgresql/postgresql.key")),
        };
        let seconds = number("PGCONNECT_TIMEOUT")?.filter(|seconds| *seconds > 0);
        let timeout = seconds.map_or(DEFAULT_CONNECT_TIMEOUT, Duration::from_secs);
        Ok(Self { host, port, user, database, password, timeout, tls })
    }

    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    pub(crate) fn connect(&self, runtime: &Runtime) -> Result<Connection> {
        match self.tls.mode {
            SslMode::Disable => self.connect_with(runtime, WireMode::Disable),
            // As in libpq: pg_hba.conf may admit only plain connections to a server that offers TLS.
            SslMode::Prefer => self.connect_with(runtime, WireMode::Prefer).or_else(|failure| {
                let refused_tls = failure.hint == HBA_HINT || failure.hint == TLS_HINT;
                if refused_tls { self.connect_with(runtime, WireMode::Disable).or(Err(failure)) } else { Err(failure) }
            }),
            _ => self.connect_with(runtime, WireMode::Require),
        }
    }

    fn connect_with(&self, runtime: &Runtime, mode: WireMode) -> Result<Connection> {
        let mut config = Config::new();
        config.host(&self.host).port(self.port).user(&self.user).dbname(&self.database);
        config.application_name("tiptoe").ssl_mode(mode);
        // The wait for a checkpoint has no deadline, so only keepalives notice a server that vanished.
        config.keepalives_idle(Duration::from_secs(30)).keepalives_interval(Duration::from_secs(10));
        config.keepalives_retries(6);
        if let Some(password) = &self.password {
            config.password(password);
        }
        let connector = tls::connector(&self.tls)?;
        match runtime.block_on(async { tokio::time::timeout(self.timeout, config.connect(connector)).await }) {
            Ok(Ok((client, connection))) => {
                // A broken connection is reported by the client's next call.
                let closer = runtime.spawn(async move { drop(connection.await) }).abort_handle();
                Ok(Connection { client, closer })
            }
            Ok(Err(error)) => Err(self.explain(&error)),
            Err(_) => Err(self.failure(
                Reason::DatabaseUnreachable,
                &format!("no answer in {:?}", self.timeout),
                NETWORK_HINT,
            )),
        }
    }

    fn failure(&self, reason: Reason, cause: &str, hint: &str) -> Failure {
        let message = format!("cannot log in to PostgreSQL at {} as {:?}: {cause}", self.address(), self.user);
        Failure::new(reason, message, hint)
    }

    fn explain(&self, error: &tokio_postgres::Error) -> Failure {
        let cause = error.as_db_error().map_or_else(|| chain(error), |error| error.message().to_owned());
        let (reason, hint) = match error.code() {
            Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) if cause.contains("pg_hba") => {
                (Reason::LoginFailed, HBA_HINT)
            }
            Some(&SqlState::INVALID_PASSWORD | &SqlState::INVALID_AUTHORIZATION_SPECIFICATION) => {
                (Reason::LoginFailed, PASSWORD_HINT)
            }
            Some(&SqlState::INVALID_CATALOG_NAME | &SqlState::INSUFFICIENT_PRIVILEGE) => (
                Reason::LoginFailed,
                "set PGDATABASE (postgres.database in a policy) to one that the role may connect to",
            ),
            Some(_) => (Reason::DatabaseUnreachable, "try again once the server accepts connections"),
            None if cause.contains("password missing") => (Reason::LoginFailed, PASSWORD_HINT),
            None if cause.contains("certificate") || cause.contains("does not support TLS") => {
                (Reason::LoginFailed, TLS_HINT)
            }
            None => (Reason::DatabaseUnreachable, NETWORK_HINT),
        };
        self.failure(reason, &cause, hint)
    }
}

const PASSWORD_HINT: &str =
    "correct PGUSER and PGPASSWORD (in a policy, the username and password in the Secret of postgres.secretRef)";
const HBA_HINT: &str = "add a line to pg_hba.conf for this role, database and address, and reload the server";
const TLS_HINT: &str = "check PGSSLMODE and PGSSLROOTCERT (postgres.sslMode and postgres.caSecretRef in a policy) \
                        against the server's certificate, which must list the host as a subjectAltName";
const NETWORK_HINT: &str = "a running cluster needs a login: check PGHOST and PGPORT (postgres.host and postgres.port \
                            in a policy), listen_addresses, and any NetworkPolicy";
