//! Assuming the role in `AWS_ROLE_ARN` with the credentials that are at hand, as wal-g does.
//!
//! The SDK's own provider refuses MinIO's answer, which does not name the role.

use aws_config::SdkConfig;
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{Result as CredentialsResult, SharedCredentialsProvider};
use aws_sdk_s3::config::Credentials;
use aws_sdk_sts::operation::assume_role::builders::AssumeRoleFluentBuilder;

use crate::environment::variable;
use crate::reporting::error::chain;

/// Gives `None` if no role is named, or if there is a web identity, with which the SDK's own chain assumes it. The S3
/// client asks the provider again before the credentials expire.
pub fn assumed_role_provider(sdk_config: &SdkConfig) -> Option<SharedCredentialsProvider> {
    let role = variable("AWS_ROLE_ARN").filter(|_| variable("AWS_WEB_IDENTITY_TOKEN_FILE").is_none())?;
    let session_name = variable("AWS_ROLE_SESSION_NAME").unwrap_or_else(|| "tiptoe".into());
    let request = aws_sdk_sts::Client::new(sdk_config).assume_role().role_arn(role).role_session_name(session_name);
    Some(SharedCredentialsProvider::new(provide_credentials_fn(move || assume_role(request.clone()))))
}

async fn assume_role(request: AssumeRoleFluentBuilder) -> CredentialsResult {
    let refused = |cause: &str| CredentialsError::provider_error(format!("cannot assume AWS_ROLE_ARN: {cause}"));
    let answer = request.send().await.map_err(|error| refused(&chain(&error)))?;
    let keys = answer.credentials.ok_or_else(|| refused("the answer holds no keys"))?;
    let expiry = keys.expiration.try_into().ok();
    Ok(Credentials::new(keys.access_key_id, keys.secret_access_key, Some(keys.session_token), expiry, "assumed role"))
}
