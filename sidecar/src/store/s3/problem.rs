//! Telling from a failed S3 request what is wrong, and what the user can do about it.

use std::error::Error;
use std::io;

use rustls::InvalidMessage;

use crate::reporting::error::{Reason, chain};

/// The causes of a failed request that have different remedies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum S3Problem {
    /// The network or the store is in trouble, or a body was damaged on its way.
    Unreachable,
    /// No source of credentials has any.
    NoCredentials,
    /// A source of credentials, such as STS, has failed to give them.
    CredentialsUnavailable,
    AccessDenied,
    /// One side does not accept the other's certificate.
    Certificate,
    /// The endpoint answers a TLS handshake with something else.
    EndpointWithoutTls,
    NoSuchBucket,
    WrongRegion,
    ClockSkewed,
    /// A retention rule protects the object.
    ObjectRetained,
    /// The object must be thawed before it can be read.
    ObjectArchived,
    /// The proxy wants a login, or another one.
    ProxyRefused,
    ObjectLockNeedsChecksums,
    ChecksumsUnsupported,
    /// The store has refused for any other reason, which is most often an option that it lacks.
    Unsupported,
}

/// What a store has answered to a request that failed.
pub struct ErrorResponse<'a> {
    /// The HTTP status.
    pub status: u16,
    /// S3's name for the error, such as `AccessDenied`. It is empty if the body gives none.
    pub code: &'a str,
    pub message: &'a str,
}

impl ErrorResponse<'_> {
    pub fn describe(&self) -> String {
        let Self { status, code, message } = self;
        if code.is_empty() {
            return format!("the store answered HTTP {status} with no usable body");
        }
        format!("{code}: {message} (HTTP {status})")
    }

    /// Recognises a complaint about checksum headers.
    ///
    /// Only the text can tell: stores send it under general codes, such as `InvalidRequest` and `NotImplemented`.
    fn checksum_problem(&self) -> Option<S3Problem> {
        let mentions_checksums = |text: &str| text.to_ascii_lowercase().contains("checksum");
        if !mentions_checksums(self.code) && !mentions_checksums(self.message) {
            return None;
        }
        if self.status == 400 && self.message.contains("Object Lock") {
            return Some(S3Problem::ObjectLockNeedsChecksums);
        }
        Some(S3Problem::ChecksumsUnsupported)
    }
}

impl S3Problem {
    /// Classifies an answer that no caller expects. The first arm that matches wins.
    pub fn classify_response(response: &ErrorResponse) -> Self {
        match (response.status, response.code, response.checksum_problem()) {
            // R2 says this with a 409, which otherwise means a race.
            (_, "ObjectLockedByBucketPolicy", _) => Self::ObjectRetained,
            (_, "InvalidObjectState", _) => Self::ObjectArchived,
            (407, _, _) => Self::ProxyRefused,
            // These mean that the request was damaged on its way.
            (_, "RequestTimeout" | "IncompleteBody" | "BadDigest" | "InvalidDigest", _)
            | (_, "XAmzContentChecksumMismatch" | "XAmzContentSHA256Mismatch", _)
            | (400, "", _) => Self::Unreachable,
            // An error with a status of success means that the answer was damaged on its way.
            (200..=299 | 408 | 409 | 429, _, _) => Self::Unreachable,
            (400 | 501, _, Some(checksum_problem)) => checksum_problem,
            (501, _, _) => Self::Unsupported,
            (500.., _, _) => Self::Unreachable,
            (_, "RequestTimeTooSkewed", _) => Self::ClockSkewed,
            (401 | 403, _, _) | (_, "ExpiredToken" | "InvalidToken", _) => Self::AccessDenied,
            (301, _, _) | (_, "AuthorizationHeaderMalformed", _) => Self::WrongRegion,
            _ => Self::Unsupported,
        }
    }

    /// Classifies the error of a request that got no HTTP response.
    pub fn classify_unanswered(error: &(dyn Error + 'static)) -> Self {
        let lowercase_text = chain(error).to_ascii_lowercase();
        // This comes first, since fetching credentials can itself fail in TLS, with a server other than the store.
        if let Some(problem) = credentials_problem_in_text(&lowercase_text) {
            return problem;
        }
        // The tunnel's error has no type that can be named here.
        if lowercase_text.contains("proxy authorization required") {
            return Self::ProxyRefused;
        }
        match tls_cause(error) {
            Some(rustls::Error::InvalidCertificate(_)) => Self::Certificate,
            Some(rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)) => Self::EndpointWithoutTls,
            _ => tls_problem_in_text(&lowercase_text).unwrap_or(Self::Unreachable),
        }
    }

    /// Whether the same request may succeed after a pause.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Unreachable | Self::CredentialsUnavailable)
    }

    pub fn reason(self) -> Reason {
        match self {
            Self::Unreachable => Reason::BucketUnreachable,
            Self::NoCredentials | Self::CredentialsUnavailable | Self::AccessDenied => Reason::StoreAccessDenied,
            Self::NoSuchBucket => Reason::BucketNotFound,
            Self::ObjectArchived => Reason::ObjectArchived,
            Self::Certificate
            | Self::ProxyRefused
            | Self::EndpointWithoutTls
            | Self::WrongRegion
            | Self::ClockSkewed
            | Self::ObjectRetained
            | Self::ObjectLockNeedsChecksums
            | Self::ChecksumsUnsupported
            | Self::Unsupported => Reason::StoreRejected,
        }
    }

    pub fn hint(self) -> &'static str {
        match self {
            Self::Unreachable => "check the endpoint, the network, and any proxy or NetworkPolicy, then try again",
            Self::NoCredentials | Self::CredentialsUnavailable => {
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (storage.s3.secretRef in a policy), use a service \
                 account with an IAM role (serviceAccountName), or renew your login with `aws sso login`"
            }
            Self::AccessDenied => {
                "check the keys, and allow s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject on the bucket \
                 and prefix"
            }
            Self::Certificate => {
                "give the store's CA certificate in AWS_CA_BUNDLE (storage.s3.caSecretRef in a policy), and use the \
                 host name that its certificate carries"
            }
            Self::EndpointWithoutTls => "if the store has no TLS, start the endpoint with http://",
            Self::NoSuchBucket => "create the bucket, or correct its name or the endpoint",
            Self::WrongRegion => "set the bucket's region",
            Self::ClockSkewed => "correct this machine's clock",
            Self::ObjectRetained => "the bucket's retention rule forbids replacing or deleting this object yet",
            Self::ObjectArchived => {
                "thaw the repository's objects with `aws s3api restore-object`, and let no lifecycle rule move them to \
                 GLACIER or DEEP_ARCHIVE"
            }
            Self::ProxyRefused => "check the login in HTTPS_PROXY or HTTP_PROXY (storage.s3.proxy in a policy)",
            Self::ObjectLockNeedsChecksums => {
                "Object Lock needs checksum headers, so leave AWS_REQUEST_CHECKSUM_CALCULATION (storage.s3.checksums) \
                 unset"
            }
            Self::ChecksumsUnsupported => {
                "if the store does not take checksum headers, set AWS_REQUEST_CHECKSUM_CALCULATION=when_required \
                 (storage.s3.checksums: WhenRequired)"
            }
            Self::Unsupported => {
                "check the endpoint, and that the store supports the storage class and encryption asked for"
            }
        }
    }
}

/// Recognises a failure to get credentials.
///
/// Only the text can tell, since neither `aws-sdk-s3` nor `aws-config` exports the type `CredentialsError`.
fn credentials_problem_in_text(lowercase_text: &str) -> Option<S3Problem> {
    if lowercase_text.contains("no providers in chain") || lowercase_text.contains("no credentials") {
        return Some(S3Problem::NoCredentials);
    }
    lowercase_text.contains("credentials").then_some(S3Problem::CredentialsUnavailable)
}

/// Recognises the rarer errors of TLS, such as a store's demand for a client certificate.
///
/// These can come after the handshake, where the HTTP client may keep no more of an error than its text.
fn tls_problem_in_text(lowercase_text: &str) -> Option<S3Problem> {
    if lowercase_text.contains("certificate") {
        return Some(S3Problem::Certificate);
    }
    lowercase_text.contains("corrupt message").then_some(S3Problem::EndpointWithoutTls)
}

/// Returns the error of rustls among the causes of `error`, if there is one.
fn tls_cause<'e>(error: &'e (dyn Error + 'static)) -> Option<&'e rustls::Error> {
    let mut cause = error;
    loop {
        if let Some(tls_error) = cause.downcast_ref() {
            return Some(tls_error);
        }
        // The `source` of an `io::Error` skips the error that it wraps, which is where tokio-rustls puts its own.
        cause = match cause.downcast_ref::<io::Error>() {
            Some(io_error) => io_error.get_ref()?,
            None => cause.source()?,
        };
    }
}

#[cfg(test)]
mod tests {
    use aws_sdk_s3::error::ConnectorError;
    use rustls::{AlertDescription, CertificateError};

    use super::S3Problem::*;
    use super::*;

    /// Wraps an error as tokio-rustls, hyper-rustls and the SDK do in turn.
    fn handshake_error(tls_error: rustls::Error) -> ConnectorError {
        let from_tokio_rustls = io::Error::new(io::ErrorKind::InvalidData, tls_error);
        ConnectorError::io(Box::new(io::Error::other(from_tokio_rustls)))
    }

    #[test]
    fn errors_of_tls_are_found_inside_their_wrappers() {
        for (tls_error, expected) in [
            (rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer), Certificate),
            (rustls::Error::AlertReceived(AlertDescription::CertificateRequired), Certificate),
            (rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType), EndpointWithoutTls),
            (rustls::Error::DecryptError, Unreachable),
        ] {
            let error = handshake_error(tls_error.clone());
            assert_eq!(tls_cause(&error), Some(&tls_error));
            assert_eq!(S3Problem::classify_unanswered(&error), expected, "{tls_error}");
        }
    }

    #[test]
    fn an_answer_is_classified_by_its_code_before_its_status() {
        for (status, code, message, expected) in [
            (409, "ObjectLockedByBucketPolicy", "", ObjectRetained),
            (403, "InvalidObjectState", "", ObjectArchived),
            (407, "", "", ProxyRefused),
            (409, "ConditionalRequestConflict", "", Unreachable),
            (400, "XAmzContentChecksumMismatch", "", Unreachable),
            (400, "", "", Unreachable),
            (400, "InvalidRequest", "a checksum is required with Object Lock", ObjectLockNeedsChecksums),
            (501, "NotImplemented", "x-amz-checksum-crc32", ChecksumsUnsupported),
            (501, "NotImplemented", "", Unsupported),
            (503, "SlowDown", "", Unreachable),
            (403, "RequestTimeTooSkewed", "", ClockSkewed),
            (403, "AccessDenied", "checksum", AccessDenied),
            (400, "ExpiredToken", "", AccessDenied),
            (400, "AuthorizationHeaderMalformed", "", WrongRegion),
        ] {
            assert_eq!(S3Problem::classify_response(&ErrorResponse { status, code, message }), expected, "{code}");
        }
    }
}
