//! Certificate files that users supply.

use std::fmt::Display;
use std::path::Path;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::reporting::error::{Result, invalid_settings};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Returns a file's text, and the certificates in it. It fails unless there is at least one.
pub fn read_certificates(path: &Path) -> Result<(Vec<u8>, Vec<CertificateDer<'static>>)> {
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
    Ok((text.to_vec(), certificates))
}

/// Returns a file's text, and its certificates as authorities to trust.
pub fn read_authorities(path: &Path) -> Result<(Vec<u8>, rustls::RootCertStore)> {
    let (text, certificates) = read_certificates(path)?;
    let mut roots = rustls::RootCertStore::empty();
    for certificate in certificates {
        roots.add(certificate).map_err(|error| {
            invalid_settings(format!("cannot trust a certificate in {}: {error}", path.display()), "export it again")
        })?;
    }
    Ok((text, roots))
}
