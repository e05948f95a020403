//! Listing a bucket. One page is in memory at a time, or one for each level where it goes folder by folder.

use super::bucket::S3Store;
use super::listing_page::next_page_token;
use crate::reporting::error::Result;
use crate::store::object::{Object, Objects, ScanRequest};
use crate::store::pages::{Page, flatten_pages};

impl S3Store {
    pub(super) fn list_objects(&self, request: ScanRequest) -> Objects<'_> {
        Box::new(std::iter::once_with(|| self.start_listing(request)).flatten())
    }

    fn start_listing(&self, request: ScanRequest) -> Objects<'_> {
        let whole_request = request.clone();
        let mut objects =
            flatten_pages(move |token: Option<String>| self.load_page(&whole_request, token.as_deref())).peekable();
        if !self.old_seaweedfs.has_seen_it() {
            // The first answer says which server this is.
            objects.peek();
        }
        if self.old_seaweedfs.has_seen_it() { self.list_folder_by_folder(request) } else { Box::new(objects) }
    }

    fn load_page(&self, request: &ScanRequest, token: Option<&str>) -> Result<Page<Object, String>> {
        let page = self.fetch_page(request, None, token)?;
        let listed = page.contents().iter().filter_map(|entry| self.to_object(entry));
        let items = listed.filter(|object| request.is_past_start(&object.key)).collect();
        Ok(Page { items, next: next_page_token(&page) })
    }
}
