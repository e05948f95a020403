//! Deleting many objects at once.

use std::sync::atomic::Ordering::Relaxed;

use aws_sdk_s3::Client;
use aws_sdk_s3::types::{Delete, ObjectIdentifier};
use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};

use super::fault::Fault;
use super::{Attempt, S3, region};
use crate::concurrency::pipeline::{self, Abort};
use crate::reporting::error::Result;
use crate::store::{MAX_DELETE_KEYS, Store};

const SINGLE_DELETES_AT_ONCE: usize = 16;

impl S3 {
    pub(super) fn delete_in_one_request_if_possible(&self, keys: &[String]) -> Result<()> {
        if keys.len() < 2 || self.lacks_batch_delete.load(Relaxed) {
            return self.delete_one_by_one(keys);
        }
        if keys.len() > MAX_DELETE_KEYS {
            return keys.chunks(MAX_DELETE_KEYS).try_for_each(|keys| self.delete_in_one_request_if_possible(keys));
        }
        match self.retry(0, async |client| self.delete_objects(client, keys).await) {
            Ok(left) => self.delete_one_by_one(&left),
            Err(fault) if fault.is_worth_retrying() => Err(self.failure("delete", &keys[0], fault)),
            // Stores that lack the operation refuse it in many ways. Any other refusal comes again.
            Err(_) => self.delete_one_by_one(keys).inspect(|()| self.lacks_batch_delete.store(true, Relaxed)),
        }
    }

    /// Returns the keys that the store did not delete.
    async fn delete_objects(&self, client: &Client, keys: &[String]) -> Attempt<Vec<String>> {
        let identify =
            |key: &String| ObjectIdentifier::builder().key(self.full_key(key)).build().expect("it has a key");
        let delete = Delete::builder().set_objects(Some(keys.iter().map(identify).collect())).quiet(true);
        let request = client.delete_objects().bucket(&self.bucket).delete(delete.build().expect("it has objects"));
        // The SDK sends only a CRC, and most stores other than AWS insist on this header.
        let request = request.customize().mutate_request(|request| {
            let digest = Md5::digest(request.body().bytes().unwrap_or_default());
            request.headers_mut().insert("content-md5", BASE64_STANDARD.encode(digest));
        });
        let answer = request.send().await.map_err(|error| Fault::from_sdk(error, region(client)))?;
        let left = answer.errors().iter().filter_map(|error| error.key()?.strip_prefix(&self.prefix));
        Ok(left.map(String::from).collect())
    }

    fn delete_one_by_one(&self, keys: &[String]) -> Result<()> {
        let abort = Abort::default();
        let delete = |key: &String| abort.on_failure(abort.check().and_then(|()| self.delete(key)));
        pipeline::map(keys, SINGLE_DELETES_AT_ONCE, delete);
        abort.check()
    }
}
