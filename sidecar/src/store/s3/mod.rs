//! An S3 bucket as a store. Each object is one PUT, so no multipart upload is ever left behind.

mod client;
mod fault;

use std::sync::RwLock;
use std::time::Duration;

use aws_sdk_s3::Client;
use aws_sdk_s3::config::{Region, RequestChecksumCalculation};
use aws_sdk_s3::operation::head_object::HeadObjectError;
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{ServerSideEncryption, StorageClass};
use bytes::Bytes;
use jiff::Timestamp;
use tiptoe_api::size::MIB;
use tokio::sync::watch;

pub use self::client::Options;
use self::fault::Fault;
use super::{Class, Location, Object, Store, missing, too_long, too_short};
use crate::disk::buffer::AlignedBuf;
use crate::error::{Result, chain};
use crate::{random, runtime};
pub use aws_sdk_s3::config::Credentials as Keys;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// An attempt gets one more timeout for each this many bytes that it moves.
const BYTES_PER_TIMEOUT: u64 = 16 * MIB;

type Attempt<T> = std::result::Result<T, Fault>;

pub struct S3 {
    /// Replaced when the bucket turns out to be in another region.
    client: RwLock<Client>,
    bucket: String,
    /// Empty, or ends in a slash.
    prefix: String,
    location: Location,
    options: Options,
    abandoned: watch::Sender<bool>,
}

fn region(client: &Client) -> &str {
    client.config().region().map_or("", AsRef::as_ref)
}

impl S3 {
    pub fn connect(bucket: &str, prefix: &str, options: &Options) -> Result<Self> {
        Ok(Self {
            client: RwLock::new(client::build(options)?),
            bucket: bucket.to_owned(),
            prefix: if prefix.is_empty() { String::new() } else { format!("{prefix}/") },
            location: Location::S3 { bucket: bucket.to_owned(), prefix: prefix.to_owned() },
            options: options.clone(),
            abandoned: watch::Sender::new(false),
        })
    }

    fn full_key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn unless_abandoned<T>(&self, work: impl Future<Output = T>) -> Attempt<T> {
        let mut abandoned = self.abandoned.subscribe();
        runtime::block_on(async {
            tokio::select! {
                output = work => Ok(output),
                _ = abandoned.wait_for(|abandoned| *abandoned) => Err(Fault::transient("the request was abandoned")),
            }
        })
    }

    /// The one place where requests are timed out and repeated.
    fn retry<T>(&self, body_bytes: u64, mut attempt: impl AsyncFnMut(&Client) -> Attempt<T>) -> Attempt<T> {
        let limit = self.options.timeout * (1 + (body_bytes / BYTES_PER_TIMEOUT) as u32);
        let (mut made, mut backoff, mut moved) = (0, FIRST_BACKOFF, false);
        loop {
            let client = self.client.read().expect("no panic holds this lock").clone();
            let outcome = self.unless_abandoned(async { tokio::time::timeout(limit, attempt(&client)).await })?;
            made += 1;
            match outcome.unwrap_or_else(|_| Err(silent_for(limit))) {
                Err(Fault::Moved(region)) if !moved => {
                    let config = client.config().to_builder().region(Region::new(region)).build();
                    *self.client.write().expect("no panic holds this lock") = Client::from_conf(config);
                    moved = true;
                }
                Err(fault) if fault.is_worth_retrying() && made < self.options.attempts => {
                    tracing::info!(attempt = made, "{}; retrying", fault.into_failure("finish an S3 request"));
                    let jitter = 0.5 + f64::from(random::bytes::<1>()[0]) / 512.0;
                    self.unless_abandoned(async { tokio::time::sleep(backoff.mul_f64(jitter)).await })?;
                    backoff = (backoff * 2).min(MAX_BACKOFF);
                }
                outcome => return outcome,
            }
        }
    }

    fn failure(&self, verb: &str, key: &str, fault: Fault) -> crate::error::Failure {
        fault.into_failure(&format!("{verb} {}/{key}", self.location))
    }

    async fn put_once(&self, client: &Client, key: &str, body: &Bytes, class: Class, if_absent: bool) -> Attempt<()> {
        let Options { storage_class, server_side_encryption, kms_key_id, .. } = &self.options;
        let encryption = server_side_encryption.as_deref().or(kms_key_id.as_ref().map(|_| "aws:kms"));
        let request = client
            .put_object()
            .bucket(&self.bucket)
            .key(self.full_key(key))
            .body(ByteStream::from(body.clone()))
            .set_if_none_match(if_absent.then(|| "*".to_owned()))
            .set_storage_class(storage_class.as_deref().filter(|_| class == Class::Data).map(StorageClass::from))
            .set_server_side_encryption(encryption.map(ServerSideEncryption::from))
            .set_ssekms_key_id(kms_key_id.clone());
        // Signing the payload costs a SHA-256 of every byte, so it is done only where no CRC header guards it.
        let sent = match client.config().request_checksum_calculation() {
            Some(RequestChecksumCalculation::WhenRequired) => request.send().await,
            _ => request.customize().disable_payload_signing().send().await,
        };
        sent.map_err(|error| Fault::from_sdk(error, region(client)))?;

        // Stores and proxies have been known to answer 200 for a body that they cut short or dropped.
        let head = client.head_object().bucket(&self.bucket).key(self.full_key(key)).send().await;
        match head {
            Ok(head) if head.content_length() == Some(body.len() as i64) => Ok(()),
            Err(error) if !error.as_service_error().is_some_and(HeadObjectError::is_not_found) => {
                Err(Fault::from_sdk(error, region(client)))
            }
            _ => Err(Fault::transient("the store accepted it but does not hold it whole")),
        }
    }

    async fn open_body(&self, client: &Client, key: &str, range: Option<String>) -> Attempt<(u64, ByteStream)> {
        let request = client.get_object().bucket(&self.bucket).key(self.full_key(key)).set_range(range);
        let output = self.promptly(request.send()).await?.map_err(|error| Fault::from_sdk(error, region(client)))?;
        Ok((output.content_length().unwrap_or(0) as u64, output.body))
    }

    async fn next_chunk(&self, body: &mut ByteStream) -> Attempt<Option<Bytes>> {
        self.promptly(body.try_next()).await?.map_err(|error| Fault::transient(chain(&error)))
    }

    /// A download may be allowed an hour for the size that it could have, but never that long a silence.
    async fn promptly<T>(&self, work: impl Future<Output = T>) -> Attempt<T> {
        tokio::time::timeout(self.options.timeout, work).await.map_err(|_| silent_for(self.options.timeout))
    }
}

fn silent_for(limit: Duration) -> Fault {
    Fault::transient(format!("no answer within {limit:?}"))
}

impl Store for S3 {
    fn location(&self) -> &Location {
        &self.location
    }

    fn put(&self, key: &str, body: Bytes, class: Class) -> Result<()> {
        self.retry(body.len() as u64, async |client| self.put_once(client, key, &body, class, false).await)
            .map_err(|fault| self.failure("write", key, fault))
    }

    fn put_if_absent(&self, key: &str, body: Bytes) -> Result<bool> {
        let class = Class::Metadata;
        match self.retry(body.len() as u64, async |client| self.put_once(client, key, &body, class, true).await) {
            Ok(()) => Ok(true),
            Err(Fault::KeyTaken) => Ok(false),
            Err(fault) if fault.is_worth_retrying() => Err(self.failure("write", key, fault)),
            // Stores refuse the condition in many ways. Any other refusal comes again.
            Err(_) => self.put(key, body, class).map(|()| true),
        }
    }

    fn get(&self, key: &str, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        let fetched = self.retry(max_bytes, async |client| {
            let (_, mut body) = self.open_body(client, key, None).await?;
            let mut bytes = Vec::new();
            while bytes.len() as u64 <= max_bytes
                && let Some(chunk) = self.next_chunk(&mut body).await?
            {
                bytes.extend_from_slice(&chunk);
            }
            Ok(bytes)
        });
        match fetched {
            Ok(bytes) if bytes.len() as u64 > max_bytes => Err(too_long(&self.location, key, max_bytes)),
            Ok(bytes) => Ok(Some(bytes)),
            Err(Fault::NoSuchKey) => Ok(None),
            Err(fault) => Err(self.failure("read", key, fault)),
        }
    }

    fn get_range<'b>(&self, key: &str, offset: u64, len: usize, buffer: &'b mut AlignedBuf) -> Result<&'b [u8]> {
        let fetched = self.retry(len as u64, async |client| {
            let range = format!("bytes={offset}-{}", offset + len as u64 - 1);
            let (promised, mut body) = self.open_body(client, key, Some(range)).await?;
            let mut filled = 0;
            while let Some(chunk) = self.next_chunk(&mut body).await? {
                let room = buffer[..len].get_mut(filled..filled + chunk.len());
                room.ok_or_else(|| Fault::transient("the store ignored the range asked for"))?.copy_from_slice(&chunk);
                filled += chunk.len();
            }
            match filled {
                _ if filled == len => Ok(()),
                _ if filled as u64 == promised => Err(Fault::RangeBeyondEnd),
                _ => Err(Fault::transient("the body ended early")),
            }
        });
        match fetched {
            Ok(()) => Ok(&buffer[..len]),
            Err(Fault::NoSuchKey) => Err(missing(&self.location, key)),
            Err(Fault::RangeBeyondEnd) => Err(too_short(&self.location, key)),
            Err(fault) => Err(self.failure("read", key, fault)),
        }
    }

    fn list(&self, prefix: &str) -> Result<Vec<Object>> {
        let (mut objects, mut token) = (Vec::new(), None);
        loop {
            let page = self.retry(0, async |client| {
                let request = client.list_objects_v2().bucket(&self.bucket).prefix(self.full_key(prefix));
                let page = request.set_continuation_token(token.clone()).send().await;
                let page = page.map_err(|error| Fault::from_sdk(error, region(client)))?;
                // A part taken for the whole would hide backups from a restore, and their needs from a prune.
                let goes_on = page.next_continuation_token().is_some_and(|token| !token.is_empty());
                match page.is_truncated() {
                    Some(is_truncated) if goes_on || !is_truncated => Ok(page),
                    _ => Err(Fault::transient("the listing is cut short, or is not one of ListObjectsV2")),
                }
            });
            let page = page.map_err(|fault| self.failure("list", prefix, fault))?;
            objects.extend(page.contents().iter().filter_map(|object| {
                let key = object.key()?.strip_prefix(&self.prefix)?.to_owned();
                let modified = object.last_modified().and_then(|time| Timestamp::from_second(time.secs()).ok());
                // With no time, a lease would look expired.
                Some(Object {
                    key,
                    bytes: object.size().unwrap_or(0) as u64,
                    modified: modified.unwrap_or_else(Timestamp::now),
                })
            }));
            token = page.next_continuation_token.filter(|token| !token.is_empty());
            if token.is_none() {
                objects.sort();
                return Ok(objects);
            }
        }
    }

    fn set_abandoned(&self, abandoned: bool) {
        self.abandoned.send_replace(abandoned);
    }

    fn delete(&self, key: &str) -> Result<()> {
        let deleted = self.retry(0, async |client| {
            let sent = client.delete_object().bucket(&self.bucket).key(self.full_key(key)).send().await;
            sent.map_err(|error| Fault::from_sdk(error, region(client)))
        });
        match deleted {
            Ok(_) | Err(Fault::NoSuchKey) => Ok(()),
            Err(fault) => Err(self.failure("delete", key, fault)),
        }
    }
}
