//! A real S3 server on loopback, with a bucket named `backups`.

use std::process::Command;

use crate::certificates::Authority;
use crate::command::{Run, Running, free_port};
use crate::files::Scratch;
use crate::wait;

pub const ACCESS_KEY: &str = "tiptoe";
pub const SECRET_KEY: &str = "tiptoe-secret";
pub const KMS_KEY: &str = "test-key";

pub struct Minio {
    pub port: u16,
    pub endpoint: String,
    _server: Running,
    scratch: Scratch,
}

/// A request that does not go through tiptoe.
pub fn signed_curl(url: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--show-error", "--fail", "--insecure", "--noproxy", "*"]);
    curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &format!("{ACCESS_KEY}:{SECRET_KEY}"), url]);
    curl
}

impl Minio {
    /// With TLS if there is an authority.
    pub fn start(authority: Option<&Authority>) -> Self {
        let (scratch, port) = (Scratch::default(), free_port());
        if let Some(authority) = authority {
            authority.issue("minio", &scratch.path("public.crt"), &scratch.path("private.key"));
        }
        let mut command = Command::new("minio");
        command.args(["server", "--quiet", &format!("--address=127.0.0.1:{port}"), "--certs-dir"]);
        command.args([scratch.path(""), scratch.path("data")]);
        command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CALLHOME_ENABLE", "off")]);
        command.envs([("MINIO_ROOT_USER", ACCESS_KEY), ("MINIO_ROOT_PASSWORD", SECRET_KEY)]);
        command.env("MINIO_KMS_SECRET_KEY", format!("{KMS_KEY}:{}=", "A".repeat(43)));
        let endpoint = format!("{}://127.0.0.1:{port}", if authority.is_some() { "https" } else { "http" });
        let minio = Self { port, endpoint, _server: command.start(), scratch };
        wait::until("MinIO to start", || minio.curl("backups").args(["-X", "PUT"]).outcome().code == Some(0));
        minio
    }

    pub fn bucket_dir(&self) -> std::path::PathBuf {
        self.scratch.path("data/backups")
    }

    pub fn curl(&self, path: &str) -> Command {
        signed_curl(&format!("{}/{path}", self.endpoint))
    }

    pub fn keys(&self) -> Vec<String> {
        let listing = self.curl("backups").text();
        listing.split("<Key>").skip(1).filter_map(|rest| Some(rest.split_once('<')?.0.to_owned())).collect()
    }
}
