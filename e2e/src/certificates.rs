//! Makes a private certificate authority, and certificates that it signs, with `openssl`.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::command::Run;

/// A certificate authority that nothing trusts until it is told to.
pub struct Authority {
    /// The PEM file that a client must trust.
    pub certificate: PathBuf,
    key: PathBuf,
}

impl Authority {
    /// Makes an authority whose files are `stem.crt` and `stem.key`.
    pub fn new(stem: &Path) -> Self {
        let certificate = stem.with_extension("crt");
        let key = stem.with_extension("key");
        new_certificate_command("test CA", &certificate, &key).text();
        Self { certificate, key }
    }

    /// Writes a new key, and a certificate for it with the common name `name`.
    ///
    /// The certificate is good for the address 127.0.0.1, and for no host name.
    pub fn issue(&self, name: &str, certificate: &Path, key: &Path) {
        let mut openssl = new_certificate_command(name, certificate, key);
        openssl.arg("-CA").arg(&self.certificate);
        openssl.arg("-CAkey").arg(&self.key);
        openssl.args(["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"]);
        openssl.text();
    }
}

/// Returns a command that writes a new key and a certificate, which signs itself unless `-CA` is added.
pub fn new_certificate_command(common_name: &str, certificate: &Path, key: &Path) -> Command {
    let mut openssl = Command::new("openssl");
    openssl.args(["req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]);
    openssl.arg("-subj").arg(format!("/CN={common_name}"));
    openssl.arg("-out").arg(certificate);
    openssl.arg("-keyout").arg(key);
    openssl
}
