//! Reading the bucket's lifecycle rules, to find those that delete objects of the repository.

use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::types::{ExpirationStatus, LifecycleRule};

use super::bucket::S3Store;
use super::error::{S3Error, S3Result};
use crate::concurrency::runtime;
use crate::reporting::error::Result;
use crate::store::object::ExpiryRule;

impl S3Store {
    pub(super) fn read_expiry_rules(&self) -> Result<Vec<ExpiryRule>> {
        let rules =
            self.fetch_lifecycle_rules().map_err(|error| error.into_failure("read the bucket's lifecycle rules"))?;
        Ok(rules.iter().filter_map(|rule| as_expiry_rule(rule, &self.prefix)).collect())
    }

    /// The answer is only advice, and many stores lack the operation, so it is asked for once.
    fn fetch_lifecycle_rules(&self) -> S3Result<Vec<LifecycleRule>> {
        let client = self.current_client();
        let request = client.get_bucket_lifecycle_configuration().bucket(&self.bucket);
        match runtime::block_on(self.within_one_timeout(request.send()))? {
            Ok(configuration) => Ok(configuration.rules.unwrap_or_default()),
            Err(error) if error.code() == Some("NoSuchLifecycleConfiguration") => Ok(Vec::new()),
            Err(error) => Err(S3Error::from_sdk(error, &client)),
        }
    }
}

/// Returns `None` for a rule that deletes nothing under `repository_prefix`.
fn as_expiry_rule(rule: &LifecycleRule, repository_prefix: &str) -> Option<ExpiryRule> {
    // tiptoe tags nothing, so a rule that asks for a tag never applies.
    if *rule.status() != ExpirationStatus::Enabled || asks_for_tags(rule) {
        return None;
    }
    let days = days_until_expiry(rule)?;
    let rule_prefix = prefix_of(rule);
    let covers_whole_repository = repository_prefix.starts_with(rule_prefix);
    let key_prefix = if covers_whole_repository { "" } else { rule_prefix.strip_prefix(repository_prefix)? };
    Some(ExpiryRule { name: rule.id().unwrap_or_default().to_owned(), days, key_prefix: key_prefix.to_owned() })
}

/// Returns 0 for a rule that names a date, and `None` for one that lets no current object expire.
fn days_until_expiry(rule: &LifecycleRule) -> Option<u32> {
    let expiration = rule.expiration()?;
    match expiration.days() {
        Some(days) if days > 0 => Some(days.unsigned_abs()),
        _ if expiration.date().is_some() => Some(0),
        _ => None,
    }
}

fn asks_for_tags(rule: &LifecycleRule) -> bool {
    let Some(filter) = rule.filter() else {
        return false;
    };
    filter.tag().is_some() || filter.and().is_some_and(|conditions| !conditions.tags().is_empty())
}

/// A rule has its prefix in one of three places. Taking the greatest passes over any that is present but empty.
fn prefix_of(rule: &LifecycleRule) -> &str {
    #[expect(deprecated, reason = "older rules keep their prefix there")]
    let in_rule = rule.prefix();
    let in_filter = rule.filter().and_then(|filter| filter.prefix());
    let among_conditions = rule.filter().and_then(|filter| filter.and()?.prefix());
    [in_rule, in_filter, among_conditions].into_iter().flatten().max().unwrap_or_default()
}
