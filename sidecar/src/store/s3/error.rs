//! What went wrong with one attempt, whether to try again, and what the user can do about it.

use std::error::Error;

use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};

use crate::reporting::error::{Failure, Reason, chain};

const NETWORK: &str = "check the endpoint, the network and any NetworkPolicy, then try again";
const CREDENTIALS: &str = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (storage.s3.secretRef in a policy), or \
                           use a service account with an IAM role";
const PERMISSIONS: &str = "check the keys, and allow s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject \
                           on the bucket and prefix";
const CERTIFICATE: &str = "give the store's CA certificate in AWS_CA_BUNDLE (storage.s3.caSecretRef in a policy), \
                           and use the host name that its certificate carries";
const CHECKSUMS: &str = "if the store does not take checksum headers, set \
                         AWS_REQUEST_CHECKSUM_CALCULATION=when_required (storage.s3.checksums: WhenRequired)";
const LOCKED: &str = "Object Lock needs checksum headers, so leave AWS_REQUEST_CHECKSUM_CALCULATION \
                      (storage.s3.checksums) unset";
const RETAINED: &str = "the bucket's retention rule forbids replacing or deleting this object yet";
const OPTIONS: &str = "check the endpoint, and that the store supports the storage class and encryption asked for";

pub enum Fault {
    /// The bucket is in this other region.
    Moved(String),
    NoSuchKey,
    KeyTaken,
    RangeBeyondEnd,
    Failed {
        reason: Reason,
        cause: String,
        hint: &'static str,
        retry: bool,
    },
}

impl Fault {
    pub fn transient(cause: impl Into<String>) -> Self {
        Self::Failed { reason: Reason::BucketUnreachable, cause: cause.into(), hint: NETWORK, retry: true }
    }

    pub fn is_worth_retrying(&self) -> bool {
        matches!(self, Self::Failed { retry: true, .. })
    }

    /// Whether the store or its certificate turned the request down, and would again.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Failed { retry: false, .. })
    }

    /// `action` reads like "write s3://bucket/key".
    pub fn into_failure(self, action: &str) -> Failure {
        let (reason, cause, hint) = match self {
            Self::Failed { reason, cause, hint, .. } => (reason, cause, hint),
            Self::Moved(region) => (Reason::StoreRejected, format!("the bucket is in {region}"), "set the region"),
            Self::NoSuchKey | Self::RangeBeyondEnd => (Reason::StoreRejected, "not found".into(), OPTIONS),
            Self::KeyTaken => (Reason::StoreRejected, "a precondition failed (HTTP 412)".into(), OPTIONS),
        };
        Failure::new(reason, format!("cannot {action}: {cause}"), hint)
    }

    pub fn from_sdk<E>(error: SdkError<E, HttpResponse>, region: &str) -> Self
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        let Some(response) = error.raw_response() else { return Self::without_response(chain(&error)) };
        if let Some(actual) = response.headers().get("x-amz-bucket-region").filter(|actual| *actual != region) {
            return Self::Moved(actual.to_owned());
        }
        Self::from_response(response.status().as_u16(), error.code().unwrap_or(""), error.message().unwrap_or(""))
    }

    fn without_response(cause: String) -> Self {
        let lower = cause.to_ascii_lowercase();
        let (reason, hint, retry) = if lower.contains("no providers in chain") || lower.contains("no credentials") {
            (Reason::StoreAccessDenied, CREDENTIALS, false)
        } else if lower.contains("credentials") {
            (Reason::StoreAccessDenied, CREDENTIALS, true)
        } else if lower.contains("certificate") {
            (Reason::StoreRejected, CERTIFICATE, false)
        } else if lower.contains("corrupt message") {
            (Reason::StoreRejected, "if the store has no TLS, start the endpoint with http://", false)
        } else {
            return Self::transient(cause);
        };
        Self::Failed { reason, cause, hint, retry }
    }

    fn from_response(status: u16, code: &str, message: &str) -> Self {
        let cause = match code {
            "" => format!("the store answered HTTP {status} with no usable body"),
            _ => format!("{code}: {message} (HTTP {status})"),
        };
        let about_checksums = format!("{code} {message}").to_ascii_lowercase().contains("checksum");
        let (reason, hint) = match (status, code) {
            (_, "NoSuchBucket") => (Reason::BucketNotFound, "create the bucket, or correct its name or the endpoint"),
            (404, "NoSuchKey") => return Self::NoSuchKey,
            // The SDK's name for any 404 with no body, which a gateway that has lost its route gives too.
            (404, "NotFound") => return Self::transient("the store answered HTTP 404 with no body"),
            (412, _) => return Self::KeyTaken,
            (416, _) => return Self::RangeBeyondEnd,
            // R2 says this with a 409, which otherwise means a race.
            (_, "ObjectLockedByBucketPolicy") => (Reason::StoreRejected, RETAINED),
            // Damage on the way, in either direction.
            (_, "RequestTimeout" | "IncompleteBody" | "BadDigest" | "InvalidDigest")
            | (_, "XAmzContentChecksumMismatch" | "XAmzContentSHA256Mismatch")
            | (200..=299 | 408 | 409 | 429, _)
            | (400, "") => return Self::transient(cause),
            (400, _) if about_checksums && message.contains("Object Lock") => (Reason::StoreRejected, LOCKED),
            (400 | 501, _) if about_checksums => (Reason::StoreRejected, CHECKSUMS),
            (501, _) => (Reason::StoreRejected, OPTIONS),
            (500.., _) => return Self::transient(cause),
            (_, "RequestTimeTooSkewed") => (Reason::StoreRejected, "correct this machine's clock"),
            (401 | 403, _) | (_, "ExpiredToken" | "InvalidToken") => (Reason::StoreAccessDenied, PERMISSIONS),
            (301, _) | (_, "AuthorizationHeaderMalformed") => (Reason::StoreRejected, "set the bucket's region"),
            _ => (Reason::StoreRejected, OPTIONS),
        };
        Self::Failed { reason, cause, hint, retry: false }
    }
}
