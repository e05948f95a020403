//! What the user can say about reaching a bucket and writing to it.

use std::path::PathBuf;
use std::time::Duration;

use aws_sdk_s3::config::Credentials;

/// An object in one of these storage classes must be thawed before it can be read.
pub const ARCHIVE_CLASSES: [&str; 2] = ["GLACIER", "DEEP_ARCHIVE"];

/// The options of an S3 store. Where the endpoint, the region or the keys are `None`, the usual `AWS_*` variables and
/// files decide.
#[derive(Clone, Debug)]
pub struct S3Options {
    /// The address of a store other than AWS. With no scheme, it is HTTPS.
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// `None` leaves it to the AWS credentials chain.
    pub keys: Option<Credentials>,
    /// Whether the bucket's name goes in the path and not in the host name. By default it does if there is an endpoint.
    pub path_style: Option<bool>,
    /// A PEM file of CAs that are trusted beside the system's.
    pub ca_file: Option<PathBuf>,
    /// The storage class of data. Metadata is always in the bucket's default class.
    pub storage_class: Option<String>,
    /// S3's name for a method of encryption, such as `AES256`.
    pub server_side_encryption: Option<String>,
    pub kms_key_id: Option<String>,
    /// The limit on one attempt at a small request. Larger bodies get proportionally longer.
    pub timeout: Duration,
    /// How many attempts a call gets while its errors are transient.
    pub attempts: u32,
}

impl Default for S3Options {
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
