//! Building the S3 client from options and the usual `AWS_*` settings.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_config::meta::region::RegionProviderChain;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_s3::Client;
use aws_sdk_s3::config::retry::RetryConfig;
use aws_sdk_s3::config::{Credentials, SharedHttpClient, StalledStreamProtectionConfig};
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};

use crate::concurrency::runtime;
use crate::environment::{credential, pem, trimmed, variable};
use crate::reporting::error::{Result, invalid_settings};

const ROTATION_CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Options {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// `None` leaves it to the AWS credentials chain.
    pub keys: Option<Credentials>,
    /// By default, whether there is an endpoint.
    pub path_style: Option<bool>,
    /// Trusted beside the system's certificates.
    pub ca_file: Option<PathBuf>,
    pub storage_class: Option<String>,
    pub server_side_encryption: Option<String>,
    pub kms_key_id: Option<String>,
    /// For one attempt at a small request; larger bodies get proportionally longer.
    pub timeout: Duration,
    pub attempts: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            endpoint: None,
            region: None,
            keys: None,
            path_style: None,
            ca_file: None,
            storage_class: None,
            server_side_encryption: None,
            kms_key_id: None,
            timeout: Duration::from_secs(30),
            attempts: 8,
        }
    }
}

fn build(options: &Options) -> Result<Client> {
    if let Some(class) = options.storage_class.as_deref().filter(|class| matches!(*class, "GLACIER" | "DEEP_ARCHIVE")) {
        let message = format!("objects in storage class {class} cannot be read back without thawing them");
        return Err(invalid_settings(message, "choose GLACIER_IR or STANDARD_IA"));
    }
    let endpoint = options.endpoint.clone().or_else(|| variable("AWS_ENDPOINT_URL_S3"));
    let endpoint = endpoint.or_else(|| variable("AWS_ENDPOINT_URL")).map(|text| endpoint_url(&text)).transpose()?;

    // The SDK's own region chain would ask the instance metadata service, even for another vendor's
    // store. A wrong guess is corrected by the bucket's first answer instead.
    let region = options.region.clone().or_else(|| variable("AWS_REGION")).or_else(|| variable("AWS_DEFAULT_REGION"));
    let region = RegionProviderChain::first_try(region.map(Region::new))
        .or_else(aws_config::profile::ProfileFileRegionProvider::new())
        .or_else(Region::from_static("us-east-1"));
    let mut loader = aws_config::defaults(BehaviorVersion::v2026_12_14()).region(region).http_client(http(options)?);
    if let Some(keys) = options.keys.clone().or_else(keys_from_environment) {
        loader = loader.credentials_provider(keys);
    }
    let shared = runtime::block_on(loader.load());

    // Retries and timeouts are ours, so that one layer covers bodies and confirmations too.
    let mut config = aws_sdk_s3::config::Builder::from(&shared)
        .retry_config(RetryConfig::disabled())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
        .force_path_style(options.path_style.unwrap_or(endpoint.is_some() || shared.endpoint_url().is_some()));
    if let Some(endpoint) = endpoint {
        config = config.endpoint_url(endpoint);
    }
    Ok(Client::from_conf(config.build()))
}

/// The chain would find these too, but only once, and with the newline that a Secret made from a file carries.
fn keys_from_environment() -> Option<Credentials> {
    let read = |name| trimmed(&credential(name)?);
    let (id, secret) = (read("AWS_ACCESS_KEY_ID")?, read("AWS_SECRET_ACCESS_KEY")?);
    Some(Credentials::new(id, secret, read("AWS_SESSION_TOKEN"), None, "environment"))
}

/// All that a client reads once when it is built, and that its owner may rotate later.
#[derive(PartialEq, Eq)]
struct Rotatable {
    keys: Option<Credentials>,
    files: [Option<Vec<u8>>; 4],
}

impl Rotatable {
    fn read(options: &Options) -> Self {
        let profile_file = |name, default| {
            variable(name).map(PathBuf::from).or_else(|| std::env::home_dir().map(|home| home.join(default)))
        };
        let paths = [
            options.ca_file.clone(),
            variable("SSL_CERT_FILE").map(PathBuf::from),
            profile_file("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
            profile_file("AWS_CONFIG_FILE", ".aws/config"),
        ];
        Self { keys: keys_from_environment(), files: paths.map(|path| std::fs::read(path?).ok()) }
    }
}

/// A client that follows rotated keys and certificates, and a bucket that turns out to be in another region.
pub struct CurrentClient {
    client: Arc<Client>,
    options: Options,
    built_from: Rotatable,
    checked_at: Instant,
}

impl CurrentClient {
    pub fn new(options: &Options) -> Result<Self> {
        let built_from = Rotatable::read(options);
        let client = Arc::new(build(options)?);
        Ok(Self { client, options: options.clone(), built_from, checked_at: Instant::now() })
    }

    pub fn get(&mut self) -> Arc<Client> {
        if self.checked_at.elapsed() >= ROTATION_CHECK_INTERVAL {
            self.follow_rotation();
        }
        self.client.clone()
    }

    /// Whether `used`, which was just refused, has a successor with other keys or certificates.
    pub fn has_replaced(&mut self, used: &Arc<Client>) -> bool {
        self.follow_rotation();
        !Arc::ptr_eq(&self.client, used)
    }

    fn follow_rotation(&mut self) {
        self.checked_at = Instant::now();
        let present = Rotatable::read(&self.options);
        if present == self.built_from {
            return;
        }
        self.built_from = present;
        // A file that is half written must not cost a client that works. It will have changed again at the next look.
        match build(&self.options) {
            Ok(client) => {
                tracing::info!("the store's keys or certificates have changed, and the new ones are in use");
                self.client = Arc::new(client);
            }
            Err(failure) => tracing::warn!("cannot use the store's changed keys or certificates: {failure}"),
        }
    }

    pub fn move_to_region(&mut self, region: String) {
        let config = self.client.config().to_builder().region(Region::new(region.clone())).build();
        self.client = Arc::new(Client::from_conf(config));
        self.options.region = Some(region);
    }
}

fn http(options: &Options) -> Result<SharedHttpClient> {
    let mut trust = TrustStore::default();
    if let Some(file) = &options.ca_file {
        trust.add_pem_certificate(pem::read_authorities(file)?.0);
    }
    let context = TlsContext::builder().with_trust_store(trust).build().expect("a trust store makes a context");
    let builder = aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::AwsLc));
    Ok(builder.tls_context(context).build_https())
}

fn endpoint_url(text: &str) -> Result<String> {
    let text = text.trim();
    let (scheme, rest) = text.split_once("://").unwrap_or(("https", text));
    let (scheme, rest) = (scheme.to_ascii_lowercase(), rest.trim_end_matches('/'));
    let plain = |c: char| c.is_ascii_graphic() && !"@?#".contains(c);
    if !matches!(scheme.as_str(), "http" | "https") || rest.is_empty() || !rest.chars().all(plain) {
        // The text stays out of the message, since a mistaken endpoint may hold a password.
        let hint = "write it like https://s3.example.com:9000, without credentials or a query";
        return Err(invalid_settings("the S3 endpoint is not an HTTP or HTTPS address", hint));
    }
    Ok(format!("{scheme}://{rest}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_needs_no_scheme_and_may_end_in_a_slash() {
        for text in ["s3.example.com:9000", "HTTPS://s3.example.com:9000/", " https://s3.example.com:9000\n"] {
            assert_eq!(endpoint_url(text).unwrap(), "https://s3.example.com:9000");
        }
    }

    #[test]
    fn credentials_in_an_endpoint_are_refused_and_not_repeated() {
        let failure = endpoint_url("https://key:hunter2@s3.example.com").unwrap_err();
        assert!(failure.hint.contains("without credentials") && !failure.message.contains("hunter2"));
    }
}
