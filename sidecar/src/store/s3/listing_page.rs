//! Fetching one page of a listing with `ListObjectsV2`, and reading it.

use aws_sdk_s3::Client;
use aws_sdk_s3::operation::list_objects_v2::ListObjectsV2Output;
use jiff::Timestamp;

use super::bucket::S3Store;
use super::client::ARCHIVE_CLASSES;
use super::error::{S3Error, S3Result};
use super::time::from_sdk_time;
use crate::reporting::error::Result;
use crate::store::object::{Object, ScanRequest};
use crate::store::patience::NO_BODY_BYTES;

impl S3Store {
    /// Fetches the first page, or the one that a continuation `token` asks for.
    pub(super) fn fetch_page(
        &self,
        request: &ScanRequest,
        delimiter: Option<&str>,
        token: Option<&str>,
    ) -> Result<ListObjectsV2Output> {
        let outcome =
            self.retry(NO_BODY_BYTES, async |client| self.request_page(client, request, delimiter, token).await);
        outcome.map_err(|error| self.failure("list", &request.prefix, error))
    }

    async fn request_page(
        &self,
        client: &Client,
        request: &ScanRequest,
        delimiter: Option<&str>,
        token: Option<&str>,
    ) -> S3Result<ListObjectsV2Output> {
        let listing = client
            .list_objects_v2()
            .bucket(&self.bucket)
            .prefix(self.full_key(&request.prefix))
            .set_delimiter(delimiter.map(String::from))
            .max_keys(request.page_objects.into());
        let listing = match token {
            None => listing.set_start_after(request.after.as_ref().map(|key| self.full_key(key))),
            Some(token) => listing.continuation_token(token),
        };
        let listing = listing.customize().interceptor(self.old_seaweedfs.clone());
        let page = listing.send().await.map_err(|error| S3Error::from_sdk(error, client))?;
        // A part taken for the whole would hide backups from a restore, and their needs from a prune.
        if !is_last_or_continued(&page) {
            return Err(S3Error::transient("the listing is cut short, or is not one of ListObjectsV2"));
        }
        Ok(page)
    }

    /// Returns `None` for an entry that has no key within the repository.
    pub(super) fn to_object(&self, entry: &aws_sdk_s3::types::Object) -> Option<Object> {
        let key = entry.key()?.strip_prefix(&self.prefix)?.to_owned();
        let stated_time = entry.last_modified().and_then(from_sdk_time);
        // An object with no time counts as new, since a lease would otherwise look expired.
        let modified = stated_time.unwrap_or_else(Timestamp::now);
        let is_cold = entry.storage_class().is_some_and(|class| ARCHIVE_CLASSES.contains(&class.as_str()));
        Some(Object { key, bytes: entry.size().unwrap_or(0) as u64, modified, is_cold })
    }
}

pub(super) fn next_page_token(page: &ListObjectsV2Output) -> Option<String> {
    page.next_continuation_token().filter(|token| !token.is_empty()).map(String::from)
}

/// Whether the page says that it is the last, or else says both that it is not and where the next one starts.
fn is_last_or_continued(page: &ListObjectsV2Output) -> bool {
    match page.is_truncated() {
        Some(false) => true,
        Some(true) => next_page_token(page).is_some(),
        None => false,
    }
}
