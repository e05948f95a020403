//! Listing a bucket, one page at a time.

use aws_sdk_s3::operation::list_objects_v2::ListObjectsV2Output;
use jiff::Timestamp;

use super::fault::Fault;
use super::{S3, region};
use crate::reporting::error::Result;
use crate::store::{Object, Scan};

pub struct Pages<'a> {
    store: &'a S3,
    scan: Scan,
    unread: std::vec::IntoIter<Object>,
    next_page: NextPage,
}

enum NextPage {
    First,
    Token(String),
    None,
}

impl<'a> Pages<'a> {
    pub fn new(store: &'a S3, scan: Scan) -> Self {
        Self { store, scan, unread: Vec::new().into_iter(), next_page: NextPage::First }
    }

    fn fetch(&self, token: Option<&str>) -> Result<ListObjectsV2Output> {
        let Self { store, scan, .. } = self;
        let start_after = scan.after.as_deref().filter(|_| token.is_none()).map(|key| store.full_key(key));
        let page = store.retry(0, async |client| {
            let request = client
                .list_objects_v2()
                .bucket(&store.bucket)
                .prefix(store.full_key(&scan.prefix))
                .max_keys(scan.page_objects.into())
                .set_start_after(start_after.clone())
                .set_continuation_token(token.map(String::from));
            let page = request.send().await.map_err(|error| Fault::from_sdk(error, region(client)))?;
            // A part taken for the whole would hide backups from a restore, and their needs from a prune.
            let goes_on = page.next_continuation_token().is_some_and(|token| !token.is_empty());
            match page.is_truncated() {
                Some(is_truncated) if goes_on || !is_truncated => Ok(page),
                _ => Err(Fault::transient("the listing is cut short, or is not one of ListObjectsV2")),
            }
        });
        page.map_err(|fault| store.failure("list", &scan.prefix, fault))
    }

    fn convert(&self, object: &aws_sdk_s3::types::Object) -> Option<Object> {
        let key = object.key()?.strip_prefix(&self.store.prefix)?.to_owned();
        let modified = object.last_modified().and_then(|time| Timestamp::from_nanosecond(time.as_nanos()).ok());
        // With no time, a lease would look expired.
        let modified = modified.unwrap_or_else(Timestamp::now);
        Some(Object { key, bytes: object.size().unwrap_or(0) as u64, modified })
    }
}

impl Iterator for Pages<'_> {
    type Item = Result<Object>;

    fn next(&mut self) -> Option<Self::Item> {
        // A page may be empty although more follow.
        while self.unread.len() == 0 {
            let token = match std::mem::replace(&mut self.next_page, NextPage::None) {
                NextPage::First => None,
                NextPage::Token(token) => Some(token),
                NextPage::None => return None,
            };
            let page = match self.fetch(token.as_deref()) {
                Ok(page) => page,
                Err(failure) => return Some(Err(failure)),
            };
            let objects = page.contents().iter().filter_map(|object| self.convert(object));
            let is_wanted = |object: &Object| self.scan.after.as_ref().is_none_or(|after| object.key > *after);
            self.unread = objects.filter(is_wanted).collect::<Vec<_>>().into_iter();
            let token = page.next_continuation_token.filter(|token| !token.is_empty());
            self.next_page = token.map_or(NextPage::None, NextPage::Token);
        }
        self.unread.next().map(Ok)
    }
}
