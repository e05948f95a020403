//! Listing a bucket of SeaweedFS before 4.39, whose ordinary listings can leave objects out.
//!
//! That server reads only as many entries of a folder as the page has room for. It counts a folder that deletions have
//! emptied among them, and then takes the page's spare room to mean that nothing follows. So after a prune the WAL
//! archive can seem to end early. A listing with a delimiter shows empty folders too, and so is whole.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use aws_sdk_s3::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_s3::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_s3::error::BoxError;

use super::bucket::S3Store;
use super::listing::next_page_token;
use crate::reporting::error::Result;
use crate::store::object::{Object, Objects, ScanRequest};
use crate::store::pages::{Page, flatten_pages};

const FIRST_VERSION_WITH_WHOLE_LISTINGS: (u32, u32) = (4, 39);

/// Learns from the `Server` header of answers whether the store is such a SeaweedFS. Its clones share what it learns.
#[derive(Clone, Debug, Default)]
pub(super) struct OldSeaweedDetector {
    has_seen_it: Arc<AtomicBool>,
}

impl OldSeaweedDetector {
    pub(super) fn has_seen_it(&self) -> bool {
        self.has_seen_it.load(Relaxed)
    }
}

impl Intercept for OldSeaweedDetector {
    fn name(&self) -> &'static str {
        "OldSeaweedDetector"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _components: &RuntimeComponents,
        _config: &mut ConfigBag,
    ) -> std::result::Result<(), BoxError> {
        if context.response().headers().get("server").is_some_and(is_old_seaweedfs) {
            self.has_seen_it.store(true, Relaxed);
        }
        Ok(())
    }
}

/// `server` is a header such as `SeaweedFS 30GB 4.18`. A version that cannot be read counts as old.
fn is_old_seaweedfs(server: &str) -> bool {
    let version = server.split(' ').find_map(|word| {
        let (major, minor) = word.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    });
    server.starts_with("SeaweedFS") && version.is_none_or(|version| version < FIRST_VERSION_WITH_WHOLE_LISTINGS)
}

/// Something that lies directly in a folder.
enum Entry {
    /// This holds the folder's key, which ends in a slash.
    Folder(String),
    Object(Object),
}

impl Entry {
    fn key(&self) -> &str {
        match self {
            Self::Folder(key) => key,
            Self::Object(object) => &object.key,
        }
    }
}

impl S3Store {
    /// Lists what `request` asks for, at one request for each folder. The listing ends after its first error.
    pub(super) fn list_folder_by_folder(&self, request: ScanRequest) -> Objects<'_> {
        let mut has_failed = false;
        let mut objects = self.walk(request.prefix, request.after);
        Box::new(std::iter::from_fn(move || {
            let object = if has_failed { None } else { objects.next() }?;
            has_failed = object.is_err();
            Some(object)
        }))
    }

    /// Lists the objects under `folder`, at any depth, whose keys sort after `after`.
    fn walk(&self, folder: String, after: Option<String>) -> Objects<'_> {
        let begun_folder = after.as_deref().and_then(|key| inner_folder_of(key, &folder));
        let rest_of_begun_folder = begun_folder.clone().map(|inner| self.walk(inner, after.clone()));

        let request = ScanRequest { after: begun_folder.or(after), ..ScanRequest::under(folder) };
        let entries = flatten_pages(move |token: Option<String>| self.load_entries(&request, token.as_deref()));
        let later_objects = entries.flat_map(|entry| -> Objects<'_> {
            match entry {
                Ok(Entry::Folder(inner)) => self.walk(inner, None),
                Ok(Entry::Object(object)) => Box::new(std::iter::once(Ok(object))),
                Err(failure) => Box::new(std::iter::once(Err(failure))),
            }
        });
        Box::new(rest_of_begun_folder.into_iter().flatten().chain(later_objects))
    }

    fn load_entries(&self, request: &ScanRequest, token: Option<&str>) -> Result<Page<Entry, String>> {
        let page = self.fetch_page(request, Some("/"), token)?;
        let folders = page.common_prefixes().iter().filter_map(|folder| folder.prefix()?.strip_prefix(&self.prefix));
        let objects = page.contents().iter().filter_map(|entry| self.to_object(entry));

        let mut entries: Vec<_> = objects.map(Entry::Object).collect();
        // Some versions show an empty folder as lying in itself.
        entries.extend(folders.filter(|key| *key != request.prefix).map(|key| Entry::Folder(key.to_owned())));
        entries.retain(|entry| request.is_past_start(entry.key()));
        entries.sort_by(|one, other| one.key().cmp(other.key()));
        Ok(Page { items: entries, next: next_page_token(&page) })
    }
}

/// The key of the folder that lies directly in `folder` and holds `key`, if there is one.
fn inner_folder_of(key: &str, folder: &str) -> Option<String> {
    let (name, _) = key.strip_prefix(folder)?.split_once('/')?;
    Some(format!("{folder}{name}/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_seaweedfs_before_the_fix_is_walked() {
        for (server, is_old) in [
            ("SeaweedFS 30GB 4.18", true),
            ("SeaweedFS 8000GB 3.97", true),
            ("SeaweedFS 30GB 4.38", true),
            ("SeaweedFS S3", true),
            ("SeaweedFS 30GB 4.39", false),
            ("SeaweedFS 30GB 5.00", false),
            ("MinIO", false),
            ("nginx 1.27", false),
        ] {
            assert_eq!(is_old_seaweedfs(server), is_old, "{server}");
        }
    }
}
