//! Checking the TLS certificate of a database or a store against what the user trusts.
//!
//! rustls always checks both the chain and the name, and refuses a self-signed certificate that is marked as a CA, which
//! is what `openssl req -x509` makes. libpq and curl accept more, so the checks are put together here from rustls' parts.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::pem::CertificateFile;
use crate::reporting::error::Result;

/// What a server's certificate is checked against.
#[derive(Debug)]
pub struct TrustedCertificates {
    roots: RootCertStore,
    /// The user has named these, so a server may present any of them as it is.
    pinned: Vec<CertificateDer<'static>>,
}

impl TrustedCertificates {
    pub fn none() -> Self {
        Self { roots: RootCertStore::empty(), pinned: Vec::new() }
    }

    pub fn of_system() -> Self {
        let mut trusted = Self::none();
        trusted.roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        trusted
    }

    /// Adds the certificates of a PEM file.
    pub fn with_file(mut self, path: &Path) -> Result<Self> {
        let file = CertificateFile::read(path)?;
        self.roots.roots.extend(file.authorities()?.roots);
        self.pinned.extend(file.certificates);
        Ok(self)
    }
}

/// How much of a server's certificate to check.
#[derive(Debug)]
pub struct ServerCheck {
    /// With `None` the connection is encrypted but the server is not authenticated. Its certificate is then not even
    /// parsed, so that one of X.509 v1 is accepted too.
    pub trusted: Option<TrustedCertificates>,
    pub checks_host_name: bool,
}

impl ServerCheck {
    /// Starts the configuration of a TLS client that makes this check.
    pub fn into_builder(self) -> ConfigBuilder<ClientConfig, WantsClientCert> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let verifier = ServerVerifier { check: self, algorithms: provider.signature_verification_algorithms };
        ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("the provider has TLS 1.2 and 1.3")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
    }
}

#[derive(Debug)]
struct ServerVerifier {
    check: ServerCheck,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> std::result::Result<ServerCertVerified, rustls::Error> {
        let Some(trusted) = &self.check.trusted else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(leaf)?;
        let is_pinned = trusted.pinned.iter().any(|certificate| certificate == leaf);
        if !is_pinned {
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, &trusted.roots, intermediates, now, algorithms)?;
        }
        if self.check.checks_host_name {
            match verify_server_name(&parsed, host_name) {
                // Such a certificate has only a common name. That the user has named this very one proves more.
                Err(error) if is_pinned && lacks_alternative_names(&error) => {}
                outcome => outcome?,
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, rustls::Error> {
        match self.check.trusted {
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
        match self.check.trusted {
            Some(_) => crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn lacks_alternative_names(error: &rustls::Error) -> bool {
    matches!(
        error,
        rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. })
            if presented.is_empty()
    )
}
