//! Opening a connection to the server, with TLS or without it as `sslmode` says.

use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::task::AbortHandle;
use tokio_postgres::config::SslMode as TlsRequest;
use tokio_postgres::{Client, Config};

use super::problem::LoginProblem;
use super::settings::Login;
use super::tls::{self, SslMode};
use crate::reporting::error::{Failure, Result, chain};

// The wait for a checkpoint may take days, so only keepalives notice a server that has vanished.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(30);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const KEEPALIVE_RETRIES: u32 = 6;

/// A connection that has logged in.
pub struct DatabaseConnection {
    pub client: Client,
    /// The task that drives the socket. Aborting it closes the socket from any thread, even in the middle of a query.
    pub socket_task: AbortHandle,
}

/// Why one attempt to log in has failed.
enum LoginError {
    /// The TLS settings cannot be used, so nothing was sent.
    BadTlsSettings(Failure),
    /// The server could not be reached, or one side has refused the other.
    Failed { problem: LoginProblem, cause: String },
}

type LoginOutcome = std::result::Result<DatabaseConnection, LoginError>;

impl Login {
    /// Logs in. The connection works for as long as `runtime` is driven.
    pub fn connect(&self, runtime: &Runtime) -> Result<DatabaseConnection> {
        let outcome = match self.tls.mode {
            SslMode::Disable => self.connect_once(runtime, TlsRequest::Disable),
            SslMode::Prefer => self.connect_preferring_tls(runtime),
            SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => {
                self.connect_once(runtime, TlsRequest::Require)
            }
        };
        outcome.map_err(|error| self.explain(error))
    }

    /// Like libpq, this tries again without TLS, since `pg_hba.conf` may admit only plain connections to a server that
    /// offers TLS. If that fails too, the first error is the one that is reported.
    fn connect_preferring_tls(&self, runtime: &Runtime) -> LoginOutcome {
        let first_outcome = self.connect_once(runtime, TlsRequest::Prefer);
        if let Err(LoginError::Failed { problem, .. }) = &first_outcome
            && problem.may_be_due_to_tls()
            && let Ok(plain_connection) = self.connect_once(runtime, TlsRequest::Disable)
        {
            return Ok(plain_connection);
        }
        first_outcome
    }

    fn connect_once(&self, runtime: &Runtime, tls_request: TlsRequest) -> LoginOutcome {
        let config = self.client_config(tls_request);
        let connector = tls::connector(&self.tls).map_err(LoginError::BadTlsSettings)?;
        let logging_in = async { tokio::time::timeout(self.connect_timeout, config.connect(connector)).await };
        let Ok(answer) = runtime.block_on(logging_in) else {
            let cause = format!("no answer in {:?}", self.connect_timeout);
            return Err(LoginError::Failed { problem: LoginProblem::Unreachable, cause });
        };
        let (client, socket) = answer.map_err(|error| LoginError::Failed {
            problem: LoginProblem::classify(&error),
            cause: describe_error(&error),
        })?;
        // The task's result is dropped, since the client's next call reports a broken connection.
        let socket_task = runtime.spawn(async move { drop(socket.await) }).abort_handle();
        Ok(DatabaseConnection { client, socket_task })
    }

    fn client_config(&self, tls_request: TlsRequest) -> Config {
        let mut config = Config::new();
        config
            .host(&self.host)
            .port(self.port)
            .user(&self.user)
            .dbname(&self.database)
            .application_name("tiptoe")
            .ssl_mode(tls_request)
            .keepalives_idle(KEEPALIVE_IDLE)
            .keepalives_interval(KEEPALIVE_INTERVAL)
            .keepalives_retries(KEEPALIVE_RETRIES);
        if let Some(password) = &self.password {
            config.password(password);
        }
        config
    }

    fn explain(&self, error: LoginError) -> Failure {
        match error {
            LoginError::BadTlsSettings(failure) => failure,
            LoginError::Failed { problem, cause } => {
                let message = format!("cannot log in to PostgreSQL at {} as {:?}: {cause}", self.address(), self.user);
                Failure::new(problem.reason(), message, problem.hint())
            }
        }
    }
}

/// Returns the server's own message if it has sent one, and otherwise the client's error with its causes.
pub fn describe_error(error: &tokio_postgres::Error) -> String {
    match error.as_db_error() {
        Some(server_error) => server_error.message().to_owned(),
        None => chain(error),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use super::tls::TlsSettings;
    use super::*;
    use crate::concurrency::runtime;

    /// Logs in with no password to a server that answers each of the client's writes with the next of `replies`.
    fn problem_with_server(mode: SslMode, replies: Vec<Vec<u8>>) -> LoginProblem {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let login = Login {
            host: "127.0.0.1".to_owned(),
            port: listener.local_addr().unwrap().port(),
            user: "tiptoe".to_owned(),
            database: "postgres".to_owned(),
            password: None,
            connect_timeout: Duration::from_secs(60),
            tls: TlsSettings { mode, root_certificate: None, client_certificate: None },
        };
        std::thread::spawn(move || {
            let (mut socket, _) = listener.accept().unwrap();
            for reply in replies {
                assert_ne!(socket.read(&mut [0; 16384]).unwrap(), 0);
                socket.write_all(&reply).unwrap();
            }
            socket.read_to_end(&mut Vec::new()).ok();
        });
        let tls_request = if mode == SslMode::Disable { TlsRequest::Disable } else { TlsRequest::Require };
        match login.connect_once(runtime::shared(), tls_request) {
            Err(LoginError::Failed { problem, .. }) => problem,
            _ => panic!("the server admits nobody"),
        }
    }

    fn server_message(kind: u8, body: &[u8]) -> Vec<u8> {
        let length = body.len() as u32 + 4;
        [&[kind][..], &length.to_be_bytes(), body].concat()
    }

    #[test]
    fn a_refusal_is_classified_in_any_language() {
        for (sql_state, text, expected) in [
            ("28000", "kein pg_hba.conf-Eintrag für Host", LoginProblem::RejectedByHba),
            ("28000", "connection requires a valid client certificate", LoginProblem::BadCredentials),
            ("28P01", "Passwort-Authentifizierung fehlgeschlagen", LoginProblem::BadCredentials),
            ("3D000", "Datenbank existiert nicht", LoginProblem::BadDatabase),
            ("57P03", "das Datenbanksystem startet", LoginProblem::NotAccepting),
        ] {
            let refusal = server_message(b'E', format!("SFATAL\0C{sql_state}\0M{text}\0\0").as_bytes());
            assert_eq!(problem_with_server(SslMode::Disable, vec![refusal]), expected, "{text}");
        }
    }

    #[test]
    fn a_missing_password_is_a_problem_of_credentials() {
        let password_request = server_message(b'R', &3u32.to_be_bytes());
        assert_eq!(problem_with_server(SslMode::Disable, vec![password_request]), LoginProblem::BadCredentials);
    }

    #[test]
    fn a_server_without_tls_is_a_problem_of_tls() {
        assert_eq!(problem_with_server(SslMode::Require, vec![b"N".to_vec()]), LoginProblem::Tls);
    }

    #[test]
    fn a_server_without_a_certificate_is_a_problem_of_tls() {
        // These are messages of TLS 1.2, each with its type and its length in three bytes.
        let ecdhe_rsa_aes_128_gcm = [0xC0, 0x2F];
        let hello = [&[2, 0, 0, 38, 3, 3][..], &[1; 32], &[0], &ecdhe_rsa_aes_128_gcm, &[0]].concat();
        let no_certificates = [11, 0, 0, 3, 0, 0, 0];
        let key_exchange = [&[12, 0, 0, 41, 3, 0, 29, 32][..], &[9; 32], &[8, 4, 0, 1, 0]].concat();
        let hello_done = [14, 0, 0, 0];
        let messages = [&hello[..], &no_certificates, &key_exchange, &hello_done].concat();
        let record = [&[22, 3, 3, 0, messages.len() as u8][..], &messages].concat();
        assert_eq!(problem_with_server(SslMode::Require, vec![b"S".to_vec(), record]), LoginProblem::Tls);
    }
}
