//! Leader election by a Lease. Expiry is measured on this process's own clock, from when the Lease last changed.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::{sleep, timeout};

const DURATION: Duration = Duration::from_secs(15);
/// The leader gives up well before another may take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

pub struct Leader {
    api: Api<Lease>,
    name: String,
    identity: String,
    /// The Lease as last seen, and since when it has been so.
    seen: (Option<LeaseSpec>, Instant),
}

impl Leader {
    pub fn new(client: Client, name: &str) -> Self {
        // A restarted container has the same host name, and must not take its predecessor's Lease for its own.
        let identity =
            format!("{}_{}", std::env::var("HOSTNAME").unwrap_or_default(), Timestamp::now().as_microsecond());
        Self { api: Api::default_namespaced(client), name: name.into(), identity, seen: (None, Instant::now()) }
    }

    /// Makes `holder` the holder if the Lease is ours, free or expired. A rival's write in between makes ours fail.
    async fn write(&mut self, holder: Option<String>) -> kube::Result<bool> {
        let found = self.api.get_opt(&self.name).await?;
        let spec = found.as_ref().and_then(|lease| lease.spec.clone());
        if spec != self.seen.0 {
            self.seen = (spec.clone(), Instant::now());
        }
        let is_anothers =
            spec.and_then(|it| it.holder_identity).is_some_and(|it| !it.is_empty() && it != self.identity);
        if is_anothers && self.seen.1.elapsed() < DURATION {
            return Ok(false);
        }
        let spec = Some(LeaseSpec {
            holder_identity: holder,
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            renew_time: Some(MicroTime(
                k8s_openapi::jiff::Timestamp::from_microsecond(Timestamp::now().as_microsecond()).unwrap_or_default(),
            )),
            ..LeaseSpec::default()
        });
        let (parameters, metadata) =
            (PostParams::default(), ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() });
        match found {
            Some(lease) => self.api.replace(&self.name, &parameters, &Lease { spec, ..lease }).await,
            None => self.api.create(&parameters, &Lease { metadata, spec }).await,
        }
        .map(|_| true)
    }

    async fn try_to_hold(&mut self, limit: Duration) -> bool {
        let written = timeout(limit, self.write(Some(self.identity.clone()))).await;
        written
            .is_ok_and(|it| it.inspect_err(|error| tracing::warn!(%error, "cannot write the Lease")).unwrap_or(false))
    }

    pub async fn acquire(&mut self) {
        while !self.try_to_hold(RETRY).await {
            sleep(RETRY).await;
        }
        tracing::info!(identity = self.identity, "leading");
    }

    /// Returns when the Lease is lost.
    pub async fn hold(&mut self) -> anyhow::Error {
        let mut renewed = Instant::now();
        while let Some(left) = RENEW_DEADLINE.checked_sub(renewed.elapsed()) {
            let began = Instant::now();
            if self.try_to_hold(left).await {
                renewed = began;
            }
            sleep(RETRY).await;
        }
        anyhow::anyhow!("the Lease could not be renewed, so another replica takes over")
    }

    /// Spares the next leader the wait.
    pub async fn release(&mut self) {
        timeout(RETRY, self.write(None)).await.ok();
    }
}
