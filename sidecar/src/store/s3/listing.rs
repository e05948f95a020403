//! Listing a bucket with `ListObjectsV2`. Only one page of the listing is in memory at a time.

use aws_sdk_s3::Client;
use aws_sdk_s3::operation::list_objects_v2::ListObjectsV2Output;
use jiff::Timestamp;

use super::bucket::{NO_BODY_BYTES, S3Store};
use super::client::ARCHIVE_CLASSES;
use super::error::{S3Error, S3Result};
use crate::reporting::error::Result;
use crate::store::object::{Object, ScanRequest};

/// An iterator over the objects under a prefix, which fetches a page when it has used up the one before.
pub struct BucketScan<'a> {
    store: &'a S3Store,
    request: ScanRequest,
    /// What is left of the last page.
    unread: std::vec::IntoIter<Object>,
    /// This is `None` after the last page, and after an error.
    next_page: Option<PageStart>,
}

/// Where a page of a listing starts.
enum PageStart {
    Beginning,
    /// The page before has ended with this continuation token.
    Token(String),
}

impl<'a> BucketScan<'a> {
    pub fn new(store: &'a S3Store, request: ScanRequest) -> Self {
        Self { store, request, unread: Vec::new().into_iter(), next_page: Some(PageStart::Beginning) }
    }

    /// Fetches a page, and notes its objects and where the next one starts.
    fn load_page(&mut self, start: &PageStart) -> Result<()> {
        let outcome = self.store.retry(NO_BODY_BYTES, async |client| self.request_page(client, start).await);
        let page = outcome.map_err(|error| self.store.failure("list", &self.request.prefix, error))?;
        let listed = page.contents().iter().filter_map(|entry| self.to_object(entry));
        let wanted: Vec<Object> = listed.filter(|object| self.is_past_start(object)).collect();
        self.unread = wanted.into_iter();
        self.next_page = continuation_token(&page).map(|token| PageStart::Token(token.to_owned()));
        Ok(())
    }

    async fn request_page(&self, client: &Client, start: &PageStart) -> S3Result<ListObjectsV2Output> {
        let store = self.store;
        let request = client
            .list_objects_v2()
            .bucket(&store.bucket)
            .prefix(store.full_key(&self.request.prefix))
            .max_keys(self.request.page_objects.into());
        let request = match start {
            PageStart::Beginning => request.set_start_after(self.request.after.as_ref().map(|key| store.full_key(key))),
            PageStart::Token(token) => request.continuation_token(token),
        };
        let page = request.send().await.map_err(|error| S3Error::from_sdk(error, client))?;
        // A part taken for the whole would hide backups from a restore, and their needs from a prune.
        if !is_last_or_continued(&page) {
            return Err(S3Error::transient("the listing is cut short, or is not one of ListObjectsV2"));
        }
        Ok(page)
    }

    /// Returns `None` for an entry that has no key within the repository.
    fn to_object(&self, entry: &aws_sdk_s3::types::Object) -> Option<Object> {
        let key = entry.key()?.strip_prefix(&self.store.prefix)?.to_owned();
        let stated_time = entry.last_modified().and_then(|time| Timestamp::from_nanosecond(time.as_nanos()).ok());
        // An object with no time counts as new, since a lease would otherwise look expired.
        let modified = stated_time.unwrap_or_else(Timestamp::now);
        let is_cold = entry.storage_class().is_some_and(|class| ARCHIVE_CLASSES.contains(&class.as_str()));
        Some(Object { key, bytes: entry.size().unwrap_or(0) as u64, modified, is_cold })
    }

    /// This is checked here too, in case the store ignores `start-after`.
    fn is_past_start(&self, object: &Object) -> bool {
        self.request.after.as_ref().is_none_or(|after_key| object.key > *after_key)
    }
}

impl Iterator for BucketScan<'_> {
    type Item = Result<Object>;

    fn next(&mut self) -> Option<Self::Item> {
        // A page may be empty although more follow.
        loop {
            if let Some(object) = self.unread.next() {
                return Some(Ok(object));
            }
            let start = self.next_page.take()?;
            if let Err(failure) = self.load_page(&start) {
                return Some(Err(failure));
            }
        }
    }
}

fn continuation_token(page: &ListObjectsV2Output) -> Option<&str> {
    page.next_continuation_token().filter(|token| !token.is_empty())
}

/// Whether the page says that it is the last, or else says both that it is not and where the next one starts.
fn is_last_or_continued(page: &ListObjectsV2Output) -> bool {
    match page.is_truncated() {
        Some(false) => true,
        Some(true) => continuation_token(page).is_some(),
        None => false,
    }
}
