//! Listing a bucket folder by folder, for a [server](super::seaweedfs) whose listings are whole only with a delimiter.

use super::bucket::S3Store;
use super::listing_page::next_page_token;
use crate::reporting::error::Result;
use crate::store::object::{Object, Objects, ScanRequest};
use crate::store::pages::{Page, flatten_pages};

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
        // A folder that a server showed as lying in itself would be walked for ever.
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
