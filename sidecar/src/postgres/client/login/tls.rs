//! TLS to the database, with the meanings that libpq gives to `sslmode`.

use std::path::PathBuf;

use rustls::client::WantsClientCert;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ConfigBuilder};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::environment::pem::CertificateFile;
use crate::environment::trust::{ServerCheck, TrustedCertificates};
use crate::reporting::error::{Failure, Result, invalid_settings};

/// libpq's `sslmode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SslMode {
    Disable,
    /// Use TLS if the server offers it and admits the connection, and accept any certificate.
    Prefer,
    /// Insist on TLS, and check who signed the certificate only if a root certificate is given.
    Require,
    /// Insist on TLS, and check who signed the certificate.
    VerifyCa,
    /// Insist on TLS, and check both who signed the certificate and that it names the host.
    VerifyFull,
}

/// How to secure the connection to the database. The files are read anew for each login.
#[derive(PartialEq, Eq)]
pub struct TlsSettings {
    pub mode: SslMode,
    /// The file of the CAs to trust. `None`, or the word `system`, means the system's certificates.
    pub root_certificate: Option<PathBuf>,
    pub client_certificate: Option<ClientCertificateFiles>,
}

/// The PEM files with which the client proves who it is.
#[derive(PartialEq, Eq)]
pub struct ClientCertificateFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl TlsSettings {
    fn authenticates_server(&self) -> bool {
        match self.mode {
            SslMode::Disable | SslMode::Prefer => false,
            SslMode::Require => self.root_certificate.is_some(),
            SslMode::VerifyCa | SslMode::VerifyFull => true,
        }
    }
}

/// Reads the files that `settings` name, and returns what tokio-postgres makes its handshake with.
pub fn connector(settings: &TlsSettings) -> Result<MakeRustlsConnect> {
    let trusted = if settings.authenticates_server() { Some(load_trusted(settings)?) } else { None };
    let builder = ServerCheck { trusted, checks_host_name: settings.mode == SslMode::VerifyFull }.into_builder();
    let config = match &settings.client_certificate {
        Some(files) => with_client_certificate(builder, files)?,
        None => builder.with_no_client_auth(),
    };
    Ok(MakeRustlsConnect::new(config))
}

fn with_client_certificate(
    builder: ConfigBuilder<ClientConfig, WantsClientCert>,
    files: &ClientCertificateFiles,
) -> Result<ClientConfig> {
    let key =
        PrivateKeyDer::from_pem_file(&files.key).map_err(|_| unusable_key(files, "no key can be read from it"))?;
    let certificates = CertificateFile::read(&files.certificate)?.certificates;
    builder.with_client_auth_cert(certificates, key).map_err(|error| unusable_key(files, &error.to_string()))
}

fn unusable_key(files: &ClientCertificateFiles, cause: &str) -> Failure {
    invalid_settings(
        format!("cannot use the client key {}: {cause}", files.key.display()),
        "PGSSLKEY names the unencrypted PEM key of the certificate in PGSSLCERT",
    )
}

fn load_trusted(settings: &TlsSettings) -> Result<TrustedCertificates> {
    if let Some(path) = &settings.root_certificate
        && path.as_os_str() != "system"
    {
        return TrustedCertificates::none().with_file(path);
    }
    // Anyone can get a certificate from a public CA, so it proves nothing unless the name is checked too.
    if settings.mode != SslMode::VerifyFull {
        return Err(invalid_settings(
            "cannot verify the database's certificate: no CA is given",
            "set PGSSLROOTCERT (postgres.caSecretRef in a policy), or use verify-full with the system's CAs",
        ));
    }
    Ok(TrustedCertificates::of_system())
}
