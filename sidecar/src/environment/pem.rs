//! Certificate files that users supply.

use std::path::Path;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::reporting::error::{Result, invalid_settings};

/// A file's text and the certificates in it; there is at least one.
pub fn read_certificates(path: &Path) -> Result<(Vec<u8>, Vec<CertificateDer<'static>>)> {
    let refuse = |cause: String| {
        let hint = "give a PEM file, one that holds a `-----BEGIN CERTIFICATE-----` block";
        invalid_settings(format!("cannot load certificates from {}: {cause}", path.display()), hint)
    };
    let text = std::fs::read(path).map_err(|error| refuse(error.to_string()))?;
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text);
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(text)
        .collect::<std::result::Result<_, _>>()
        .map_err(|e| refuse(e.to_string()))?;
    if certificates.is_empty() {
        return Err(refuse("it holds none".into()));
    }
    Ok((text.to_vec(), certificates))
}

/// Like [`read_certificates`], for certificates that are to be trusted.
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
