//! Certificate files that users supply.

use std::fmt::Display;
use std::path::Path;

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::reporting::error::{Result, invalid_settings};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A PEM file that holds at least one certificate.
pub struct CertificateFile<'a> {
    path: &'a Path,
    pub certificates: Vec<CertificateDer<'static>>,
}

impl<'a> CertificateFile<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        let refuse = |cause: &dyn Display| {
            let hint = "give a PEM file, one that holds a `-----BEGIN CERTIFICATE-----` block";
            invalid_settings(format!("cannot load certificates from {}: {cause}", path.display()), hint)
        };
        let text = std::fs::read(path).map_err(|error| refuse(&error))?;
        let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text);
        let mut certificates = Vec::new();
        for certificate in CertificateDer::pem_slice_iter(text) {
            certificates.push(certificate.map_err(|error| refuse(&error))?);
        }
        if certificates.is_empty() {
            return Err(refuse(&"it holds none"));
        }
        Ok(Self { path, certificates })
    }

    /// Returns the certificates as authorities to trust. It fails if one of them cannot serve as such.
    pub fn authorities(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        for certificate in &self.certificates {
            roots.add(certificate.clone()).map_err(|error| {
                let message = format!("cannot trust a certificate in {}: {error}", self.path.display());
                invalid_settings(message, "export it again")
            })?;
        }
        Ok(roots)
    }
}
