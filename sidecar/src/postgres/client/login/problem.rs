//! Why a login failed, and what the user can do about it.

use std::error::Error as _;
use std::io;

use tokio_postgres::error::{DbError, SqlState};

use crate::reporting::error::Reason;

/// The causes of a failed login that have different remedies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginProblem {
    /// No line of `pg_hba.conf` admits this connection.
    RejectedByHba,
    /// The role is unknown or may not log in, or its password is wrong or was not given.
    BadCredentials,
    /// The database does not exist, or the role may not connect to it.
    BadDatabase,
    /// The server offers no TLS where that is required, or its certificate is not accepted.
    Tls,
    /// The server has refused for another reason. It may be starting, stopping or full.
    NotAccepting,
    /// No PostgreSQL server has answered.
    Unreachable,
}

impl LoginProblem {
    pub fn classify(error: &tokio_postgres::Error) -> Self {
        if let Some(refusal) = error.as_db_error() {
            return Self::classify_refusal(refusal);
        }
        if is_about_server_certificate(error) {
            return Self::Tls;
        }
        Self::classify_by_client_message(error).unwrap_or(Self::Unreachable)
    }

    /// Classifies an error that the server has sent.
    fn classify_refusal(refusal: &DbError) -> Self {
        match *refusal.code() {
            SqlState::INVALID_AUTHORIZATION_SPECIFICATION if names_hba_file(refusal) => Self::RejectedByHba,
            SqlState::INVALID_AUTHORIZATION_SPECIFICATION | SqlState::INVALID_PASSWORD => Self::BadCredentials,
            SqlState::INVALID_CATALOG_NAME | SqlState::INSUFFICIENT_PRIVILEGE => Self::BadDatabase,
            _ => Self::NotAccepting,
        }
    }

    /// Recognises two errors that tokio-postgres raises itself.
    ///
    /// Only their text can tell them from each other and from the library's other errors: it keeps an error's kind
    /// private, and their causes are plain strings. That text is never translated, and the tests of logging in fail
    /// if a new release rewords it.
    fn classify_by_client_message(error: &tokio_postgres::Error) -> Option<Self> {
        match error.source()?.to_string().as_str() {
            "password missing" => Some(Self::BadCredentials),
            "server does not support TLS" => Some(Self::Tls),
            _ => None,
        }
    }

    /// Whether a plain connection might succeed where one with TLS has met this problem.
    pub fn may_be_due_to_tls(self) -> bool {
        matches!(self, Self::RejectedByHba | Self::Tls)
    }

    pub fn reason(self) -> Reason {
        match self {
            Self::RejectedByHba | Self::BadCredentials | Self::BadDatabase | Self::Tls => Reason::LoginFailed,
            Self::NotAccepting | Self::Unreachable => Reason::DatabaseUnreachable,
        }
    }

    pub fn hint(self) -> &'static str {
        match self {
            Self::RejectedByHba => {
                "add a line to pg_hba.conf for this role, database and address, and reload the server"
            }
            Self::BadCredentials => {
                "correct PGUSER and PGPASSWORD (in a policy, the username and password in the Secret of \
                 postgres.secretRef)"
            }
            Self::BadDatabase => "set PGDATABASE (postgres.database in a policy) to one that the role may connect to",
            Self::Tls => {
                "check PGSSLMODE and PGSSLROOTCERT (postgres.sslMode and postgres.caSecretRef in a policy) against \
                 the server's certificate, which must list the host as a subjectAltName"
            }
            Self::NotAccepting => "try again once the server accepts connections",
            Self::Unreachable => {
                "a running cluster needs a login: check PGHOST and PGPORT (postgres.host and postgres.port in a \
                 policy), listen_addresses, and any NetworkPolicy"
            }
        }
    }
}

/// Whether the server's message names `pg_hba.conf`.
///
/// Only the text can tell: a missing client certificate has the same SQLSTATE and comes from the same routine. A
/// file's name is not translated, so this holds under any `lc_messages`.
fn names_hba_file(refusal: &DbError) -> bool {
    refusal.message().contains("pg_hba")
}

fn is_about_server_certificate(error: &tokio_postgres::Error) -> bool {
    use rustls::Error::{InvalidCertRevocationList, InvalidCertificate, NoCertificatesPresented};
    matches!(tls_cause(error), Some(InvalidCertificate(_) | InvalidCertRevocationList(_) | NoCertificatesPresented))
}

/// Returns the error of rustls behind a failed login, which tokio-rustls wraps in an `io::Error`.
fn tls_cause(error: &tokio_postgres::Error) -> Option<&rustls::Error> {
    let io_error = error.source()?.downcast_ref::<io::Error>()?;
    io_error.get_ref()?.downcast_ref()
}
