//! Reading the bucket's lifecycle rules, to find those that delete objects of the repository.

use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::types::{ExpirationStatus, LifecycleRule};

use super::fault::Fault;
use super::{S3, region};
use crate::concurrency::runtime;
use crate::reporting::error::Result;
use crate::store::ExpiryRule;

impl S3 {
    /// The answer is only advice, and many stores lack the operation, so it is asked for once.
    pub(super) fn read_expiry_rules(&self) -> Result<Vec<ExpiryRule>> {
        let client = self.client().get();
        let request = client.get_bucket_lifecycle_configuration().bucket(&self.bucket);
        let rules = runtime::block_on(self.promptly(request.send())).and_then(|answer| match answer {
            Ok(answer) => Ok(answer.rules.unwrap_or_default()),
            Err(error) if error.code() == Some("NoSuchLifecycleConfiguration") => Ok(Vec::new()),
            Err(error) => Err(Fault::from_sdk(error, region(&client))),
        });
        let rules = rules.map_err(|fault| fault.into_failure("read the bucket's lifecycle rules"))?;
        Ok(rules.iter().filter_map(|rule| as_expiry_rule(rule, &self.prefix)).collect())
    }
}

fn as_expiry_rule(rule: &LifecycleRule, repository_prefix: &str) -> Option<ExpiryRule> {
    let expiration = rule.expiration().filter(|_| *rule.status() == ExpirationStatus::Enabled)?;
    let days = expiration.days().filter(|days| *days > 0).or(expiration.date().map(|_| 0))?;
    let filter = rule.filter();
    let conditions = filter.and_then(|filter| filter.and());
    // tiptoe tags nothing.
    if filter.is_some_and(|filter| filter.tag().is_some()) || conditions.is_some_and(|all| !all.tags().is_empty()) {
        return None;
    }
    #[expect(deprecated, reason = "older rules keep their prefix there")]
    let prefixes = [rule.prefix(), filter.and_then(|filter| filter.prefix()), conditions.and_then(|all| all.prefix())];
    let prefix = prefixes.into_iter().flatten().max().unwrap_or_default();
    let key_prefix = if repository_prefix.starts_with(prefix) { "" } else { prefix.strip_prefix(repository_prefix)? };
    let name = rule.id().unwrap_or_default().to_owned();
    Some(ExpiryRule { name, days: days.unsigned_abs(), key_prefix: key_prefix.to_owned() })
}
