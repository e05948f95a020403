//! An S3 bucket as a store. Each object is one PUT, so no multipart upload is ever left behind.

mod client;
mod deletion;
mod fault;
mod lifecycle;
mod listing;

use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use aws_sdk_s3::Client;
use aws_sdk_s3::config::RequestChecksumCalculation;
use aws_sdk_s3::operation::head_object::HeadObjectError;
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{ServerSideEncryption, StorageClass};
use bytes::Bytes;
use tiptoe_api::size::MIB;
use tokio::sync::watch;

use self::client::CurrentClient;
pub use self::client::Options;
use self::fault::Fault;
use super::{Class, ExpiryRule, Location, Objects, Scan, Store, missing, too_long, too_short};
use crate::concurrency::runtime;
use crate::host::io::buffer::AlignedBuf;
use crate::host::random;
use crate::reporting::error::{Result, chain};
pub use aws_sdk_s3::config::Credentials as Keys;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// An attempt gets one more timeout for each this many bytes that it moves.
const BYTES_PER_TIMEOUT: u64 = 16 * MIB;

type Attempt<T> = std::result::Result<T, Fault>;

pub struct S3 {
    client: Mutex<CurrentClient>,
    bucket: String,
    /// Empty, or ends in a slash.
    prefix: String,
    location: Location,
    options: Options,
    abandoned: watch::Sender<bool>,
    lacks_batch_delete: AtomicBool,
}

fn region(client: &Client) -> &str {
    client.config().region().map_or("", AsRef::as_ref)
}

impl S3 {
    pub fn connect(bucket: &str, prefix: &str, options: &Options) -> Result<Self> {
        Ok(Self {
            client: Mutex::new(CurrentClient::new(options)?),
            bucket: bucket.to_owned(),
            prefix: if prefix.is_empty() { String::new() } else { format!("{prefix}/") },
            location: Location::S3 { bucket: bucket.to_owned(), prefix: prefix.to_owned() },
            options: options.clone(),
            abandoned: watch::Sender::new(false),
            lacks_batch_delete: AtomicBool::new(false),
        })
    }

    fn client(&self) -> MutexGuard<'_, CurrentClient> {
        self.client.lock().expect("no panic holds this lock")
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
            let client = self.client().get();
            let outcome = self.unless_abandoned(async { tokio::time::timeout(limit, attempt(&client)).await })?;
            made += 1;
            match outcome.unwrap_or_else(|_| Err(silent_for(limit))) {
                Err(Fault::Moved(region)) if !moved => {
                    self.client().move_to_region(region);
                    moved = true;
                }
                Err(fault) if fault.is_refusal() && self.client().has_replaced(&client) => {}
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

    fn failure(&self, verb: &str, key: &str, fault: Fault) -> crate::reporting::error::Failure {
        fault.into_failure(&format!("{verb} {}/{key}", self.location))
    }

    async fn send_put(&self, client: &Client, key: &str, body: &Bytes, class: Class, if_absent: bool) -> Attempt<()> {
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
        sent.map(drop).map_err(|error| Fault::from_sdk(error, region(client)))
    }

    /// Repeats `attempt`, which puts `body`. A store that never overwrites refuses the repeat of a put whose reply was
    /// lost, so that counts as a success if the object holds this very body.
    fn retry_put(&self, key: &str, body: &Bytes, attempt: impl AsyncFn(&Client) -> Attempt<()>) -> Result<()> {
        let mut attempts = 0;
        let outcome = self.retry(body.len() as u64, async |client| {
            attempts += 1;
            attempt(client).await
        });
        let is_stored = || self.get(key, body.len() as u64).is_ok_and(|stored| stored.as_deref() == Some(body));
        match outcome {
            Err(fault) if fault.is_refusal() && attempts > 1 && is_stored() => Ok(()),
            outcome => outcome.map_err(|fault| self.failure("write", key, fault)),
        }
    }

    async fn put_once(&self, client: &Client, key: &str, body: &Bytes, class: Class, if_absent: bool) -> Attempt<()> {
        self.send_put(client, key, body, class, if_absent).await?;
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
        self.retry_put(key, &body, async |client| self.put_once(client, key, &body, class, false).await)
    }

    fn put_unconfirmed(&self, key: &str, body: Bytes) -> Result<()> {
        self.retry_put(key, &body, async |client| self.send_put(client, key, &body, Class::Metadata, false).await)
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

    fn scan(&self, scan: Scan) -> Objects<'_> {
        Box::new(listing::Pages::new(self, scan))
    }

    fn delete_all(&self, keys: &[String]) -> Result<()> {
        self.delete_in_one_request_if_possible(keys)
    }

    fn expiry_rules(&self) -> Result<Vec<ExpiryRule>> {
        self.read_expiry_rules()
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
