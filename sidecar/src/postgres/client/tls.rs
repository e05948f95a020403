//! TLS to the database, with the meanings that libpq gives to `sslmode`.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::environment::pem;
use crate::reporting::error::{Result, invalid_settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(PartialEq, Eq)]
pub struct Settings {
    pub mode: SslMode,
    /// `None`, or the word `system`, means the system's certificates.
    pub root_certificate: Option<PathBuf>,
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
}

pub fn connector(settings: &Settings) -> Result<MakeRustlsConnect> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let verifies = settings.mode >= SslMode::VerifyCa
        || (settings.mode == SslMode::Require && settings.root_certificate.is_some());
    let verifier = Verifier {
        trust: verifies.then(|| trust(settings)).transpose()?,
        checks_name: settings.mode == SslMode::VerifyFull,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder
        .expect("the provider has TLS 1.2 and 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some((certificate, key)) = &settings.certificate_and_key else {
        return Ok(MakeRustlsConnect::new(builder.with_no_client_auth()));
    };
    let refuse = |cause: &str| {
        let message = format!("cannot use the client key {}: {cause}", key.display());
        invalid_settings(message, "PGSSLKEY names the unencrypted PEM key of the certificate in PGSSLCERT")
    };
    let private_key = PrivateKeyDer::from_pem_file(key).map_err(|_| refuse("no key can be read from it"))?;
    let config = builder.with_client_auth_cert(pem::read_certificates(certificate)?.1, private_key);
    config.map(MakeRustlsConnect::new).map_err(|error| refuse(&error.to_string()))
}

#[derive(Debug)]
struct Trust {
    roots: RootCertStore,
    /// A self-signed server certificate is its own root, which a chain check alone would refuse.
    pinned: Vec<CertificateDer<'static>>,
}

fn trust(settings: &Settings) -> Result<Trust> {
    match settings.root_certificate.as_deref().filter(|path| path.as_os_str() != "system") {
        Some(path) => Ok(Trust { roots: pem::read_authorities(path)?.1, pinned: pem::read_certificates(path)?.1 }),
        None if settings.mode == SslMode::VerifyFull => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Ok(Trust { roots, pinned: Vec::new() })
        }
        // Anyone can get a certificate from a public CA, so without the name it proves nothing.
        None => Err(invalid_settings(
            "cannot verify the database's certificate: no CA is given",
            "set PGSSLROOTCERT (postgres.caSecretRef in a policy), or use verify-full with the system's CAs",
        )),
    }
}

#[derive(Debug)]
struct Verifier {
    /// `None` encrypts without authenticating the server, and so accepts even an X.509 v1 certificate.
    trust: Option<Trust>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = std::result::Result<T, Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        if let Some(Trust { roots, pinned }) = &self.trust {
            let parsed = ParsedCertificate::try_from(leaf)?;
            if !pinned.iter().any(|certificate| certificate == leaf) {
                let algorithms = self.algorithms.all;
                rustls::client::verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    roots,
                    intermediates,
                    now,
                    algorithms,
                )?;
            }
            if self.checks_name {
                rustls::client::verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        match self.trust {
            Some(_) => crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        match self.trust {
            Some(_) => crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
