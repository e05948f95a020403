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

/// Real keys besides the root's, from the server's own token service.
pub struct TemporaryKeys {
    pub id: String,
    pub secret: String,
    pub token: String,
}

impl TemporaryKeys {
    pub fn from(endpoint: &str) -> Self {
        let request = "Action=AssumeRole&Version=2011-06-15&DurationSeconds=43200";
        let xml = signed_curl(endpoint).args(["--aws-sigv4", "aws:amz:us-east-1:sts", "--data", request]).text();
        let field = |name: &str| {
            let (_, rest) = xml.split_once(&format!("<{name}>")).expect("the field");
            rest.split('<').next().unwrap_or_default().to_owned()
        };
        Self { id: field("AccessKeyId"), secret: field("SecretAccessKey"), token: field("SessionToken") }
    }

    /// By the names of their variables.
    pub fn variables(&self) -> [(&'static str, &str); 3] {
        [("AWS_ACCESS_KEY_ID", &self.id), ("AWS_SECRET_ACCESS_KEY", &self.secret), ("AWS_SESSION_TOKEN", &self.token)]
    }
}

impl Minio {
    /// With TLS if there is an authority.
    pub fn start(authority: Option<&Authority>) -> Self {
        Self::start_with(authority, &[])
    }

    /// `settings` are further variables of the server's.
    pub fn start_with(authority: Option<&Authority>, settings: &[(&str, &str)]) -> Self {
        let minio = Self::launch(Scratch::default(), free_port(), authority, settings);
        wait::until("MinIO to start", || minio.curl("backups").args(["-X", "PUT"]).outcome().code == Some(0));
        minio
    }

    /// On the same port and with the same objects, under a certificate from `authority`.
    pub fn restart(self, authority: &Authority) -> Self {
        drop(self._server);
        let minio = Self::launch(self.scratch, self.port, Some(authority), &[]);
        wait::until("MinIO to start", || minio.curl("backups").outcome().code == Some(0));
        minio
    }

    /// Sets one of the bucket's configurations, such as `lifecycle`.
    pub fn configure_bucket(&self, name: &str, xml: &str) {
        let mut digest = Command::new("sh");
        let digest = digest.args(["-c", "openssl md5 -binary | base64"]).with_input(xml).ok().stdout;
        let checksum = Command::new("sha256sum").with_input(xml).ok().stdout;
        let mut request = self.curl(&format!("backups?{name}="));
        request.args(["-H", &format!("x-amz-content-sha256: {}", &checksum[..64])]);
        request.args(["-X", "PUT", "-H", &format!("Content-MD5: {}", digest.trim()), "--data-binary", xml]).text();
    }

    fn launch(scratch: Scratch, port: u16, authority: Option<&Authority>, settings: &[(&str, &str)]) -> Self {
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
        Self { port, endpoint, _server: command.envs(settings.iter().copied()).start(), scratch }
    }

    pub fn bucket_dir(&self) -> std::path::PathBuf {
        self.scratch.path("data/backups")
    }

    pub fn curl(&self, path: &str) -> Command {
        signed_curl(&format!("{}/{path}", self.endpoint))
    }

    pub fn keys(&self) -> Vec<String> {
        self.objects().into_iter().map(|(key, _)| key).collect()
    }

    /// The first thousand, with their sizes.
    pub fn objects(&self) -> Vec<(String, u64)> {
        let parse = |entry: &str| {
            let (key, rest) = entry.split_once('<')?;
            Some((key.to_owned(), rest.split_once("<Size>")?.1.split_once('<')?.0.parse().ok()?))
        };
        self.curl("backups").text().split("<Key>").skip(1).map(|entry| parse(entry).expect("a listing")).collect()
    }
}
