//! TLS to the database, with the meanings that libpq gives to `sslmode`.
//!
//! rustls always checks both the chain and the name of a certificate, while most modes ask for less. So the checks are
//! put together here from rustls' own parts.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::environment::pem::CertificateFile;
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
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let trusted = if settings.authenticates_server() { Some(TrustedCertificates::load(settings)?) } else { None };
    let verifier = SslModeVerifier {
        trusted,
        checks_host_name: settings.mode == SslMode::VerifyFull,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("the provider has TLS 1.2 and 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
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

/// What a server's certificate is checked against.
#[derive(Debug)]
struct TrustedCertificates {
    roots: RootCertStore,
    /// The server may present any of these as it is. A self-signed server certificate is its own root, which a check
    /// of the chain alone would refuse.
    pinned: Vec<CertificateDer<'static>>,
}

impl TrustedCertificates {
    fn load(settings: &TlsSettings) -> Result<Self> {
        if let Some(path) = &settings.root_certificate
            && path.as_os_str() != "system"
        {
            let file = CertificateFile::read(path)?;
            return Ok(Self { roots: file.authorities()?, pinned: file.certificates });
        }
        // Anyone can get a certificate from a public CA, so it proves nothing unless the name is checked too.
        if settings.mode != SslMode::VerifyFull {
            return Err(invalid_settings(
                "cannot verify the database's certificate: no CA is given",
                "set PGSSLROOTCERT (postgres.caSecretRef in a policy), or use verify-full with the system's CAs",
            ));
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Ok(Self { roots, pinned: Vec::new() })
    }
}

/// Checks as much of the server's certificate as the `sslmode` asks for.
#[derive(Debug)]
struct SslModeVerifier {
    /// With `None` the connection is encrypted but the server is not authenticated. Its certificate is then not even
    /// parsed, so that one of X.509 v1 is accepted too.
    trusted: Option<TrustedCertificates>,
    checks_host_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for SslModeVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> std::result::Result<ServerCertVerified, rustls::Error> {
        let Some(trusted) = &self.trusted else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(leaf)?;
        let is_pinned = trusted.pinned.iter().any(|certificate| certificate == leaf);
        if !is_pinned {
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, &trusted.roots, intermediates, now, algorithms)?;
        }
        if self.checks_host_name {
            verify_server_name(&parsed, host_name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, rustls::Error> {
        match self.trusted {
            Some(_) => crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, rustls::Error> {
        match self.trusted {
            Some(_) => crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
