//! A private CA and certificates signed by it.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::command::Run;

pub struct Authority {
    pub certificate: PathBuf,
    key: PathBuf,
}

fn request(name: &str, certificate: &Path, key: &Path) -> Command {
    let mut openssl = Command::new("openssl");
    openssl.args(["req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj"]);
    openssl.arg(format!("/CN={name}")).arg("-out").arg(certificate).arg("-keyout").arg(key);
    openssl
}

impl Authority {
    /// Makes `stem.crt` and `stem.key`.
    pub fn new(stem: &Path) -> Self {
        let (certificate, key) = (stem.with_extension("crt"), stem.with_extension("key"));
        request("test CA", &certificate, &key).text();
        Self { certificate, key }
    }

    /// The certificate is good for the address 127.0.0.1, and for no host name.
    pub fn issue(&self, name: &str, certificate: &Path, key: &Path) {
        let extensions = ["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"];
        request(name, certificate, key)
            .arg("-CA")
            .arg(&self.certificate)
            .arg("-CAkey")
            .arg(&self.key)
            .args(extensions)
            .text();
    }
}
