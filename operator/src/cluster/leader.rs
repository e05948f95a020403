//! Leader election by a Lease, so that only one replica runs the controllers.
//!
//! It keeps two promises. A Lease expires by this process's own monotonic clock, counted from when the Lease was last
//! seen to change, so the nodes' clocks need not agree. And a leader that cannot renew stops before another may take
//! over, even if the API server hangs.
//!
//! The `kube-lease-manager` crate (0.13) keeps neither. It compares the holder's `renewTime` with its own wall clock,
//! and so takes the live Lease of a holder whose clock is 20 s behind. Its requests have no deadline, so it goes on
//! leading while the API server hangs.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::{sleep, timeout};

/// Another replica may take a Lease that has not changed for this long.
const LEASE_DURATION: Duration = Duration::from_secs(15);
/// The leader gives up well before another may take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// This replica's part in the election.
pub struct LeaderElection {
    leases: Api<Lease>,
    lease_name: String,
    identity: String,
    last_seen_spec: Option<LeaseSpec>,
    /// When `last_seen_spec` was first seen.
    unchanged_since: Instant,
}

#[derive(Debug, PartialEq, Eq)]
enum LeaseWrite {
    Written,
    HeldByAnother,
}

impl LeaderElection {
    /// The Lease lies in the operator's own namespace.
    pub fn new(client: Client, lease_name: &str) -> Self {
        let host_name = std::env::var("HOSTNAME").unwrap_or_default();
        Self {
            leases: Api::default_namespaced(client),
            lease_name: lease_name.into(),
            // A restarted container has the same host name, and must not take its predecessor's Lease for its own.
            identity: format!("{host_name}_{}", Timestamp::now().as_microsecond()),
            last_seen_spec: None,
            unchanged_since: Instant::now(),
        }
    }

    /// Waits for the Lease and then runs `work`. If the Lease is lost, it drops `work` and returns an error.
    pub async fn run_as_leader(&mut self, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        while !self.has_claimed_within(RETRY_INTERVAL).await {
            sleep(RETRY_INTERVAL).await;
        }
        tracing::info!(identity = self.identity, "leading");
        tokio::select! {
            outcome = work => outcome,
            () = self.renew_until_lost() => {
                anyhow::bail!("the Lease could not be renewed, so another replica takes over")
            }
        }
    }

    /// Frees the Lease, which spares the next leader the wait. If that fails, the Lease just expires.
    pub async fn release(&mut self) {
        timeout(RETRY_INTERVAL, self.write_holder(None)).await.ok();
    }

    async fn renew_until_lost(&mut self) {
        let mut renewed_at = Instant::now();
        while let Some(time_left) = RENEW_DEADLINE.checked_sub(renewed_at.elapsed()) {
            // Other replicas may see the write at any time after it is sent, so it counts from before.
            let sent_at = Instant::now();
            if self.has_claimed_within(time_left).await {
                renewed_at = sent_at;
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Tries once to take or renew the Lease.
    async fn has_claimed_within(&mut self, time_limit: Duration) -> bool {
        let holder = Some(self.identity.clone());
        match timeout(time_limit, self.write_holder(holder)).await {
            Ok(Ok(write)) => write == LeaseWrite::Written,
            Ok(Err(error)) => {
                tracing::warn!(%error, "cannot write the Lease");
                false
            }
            Err(_timed_out) => false,
        }
    }

    /// Makes `holder` the holder if the Lease is ours, free or expired. A rival's write in between makes ours fail.
    async fn write_holder(&mut self, holder: Option<String>) -> kube::Result<LeaseWrite> {
        let found = self.leases.get_opt(&self.lease_name).await?;
        let found_spec = found.as_ref().and_then(|lease| lease.spec.clone());
        if found_spec != self.last_seen_spec {
            self.last_seen_spec = found_spec;
            self.unchanged_since = Instant::now();
        }
        if self.names_another_holder() && self.unchanged_since.elapsed() < LEASE_DURATION {
            return Ok(LeaseWrite::HeldByAnother);
        }

        let spec = Some(renewed_spec(holder));
        let parameters = PostParams::default();
        if let Some(lease) = found {
            self.leases.replace(&self.lease_name, &parameters, &Lease { spec, ..lease }).await?;
        } else {
            let metadata = ObjectMeta { name: Some(self.lease_name.clone()), ..ObjectMeta::default() };
            self.leases.create(&parameters, &Lease { metadata, spec }).await?;
        }
        Ok(LeaseWrite::Written)
    }

    fn names_another_holder(&self) -> bool {
        let holder = self.last_seen_spec.as_ref().and_then(|spec| spec.holder_identity.as_ref());
        holder.is_some_and(|holder| !holder.is_empty() && *holder != self.identity)
    }
}

/// Nobody compares `renew_time` with a clock. It serves to make each renewal a change.
fn renewed_spec(holder: Option<String>) -> LeaseSpec {
    let now = k8s_openapi::jiff::Timestamp::from_microsecond(Timestamp::now().as_microsecond()).unwrap_or_default();
    LeaseSpec {
        holder_identity: holder,
        lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
        renew_time: Some(MicroTime(now)),
        ..LeaseSpec::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{Reply, StandIn};

    #[tokio::test]
    async fn a_lease_expires_by_our_own_clock_whatever_its_holder_wrote() {
        let spec = json!({"holderIdentity": "rival", "renewTime": "2001-01-01T00:00:00.000000Z"});
        let lease = json!({"metadata": {"name": "leader"}, "spec": spec});
        let api_server = StandIn::start(move |_| Reply::Body(lease.to_string())).await;
        let mut election = LeaderElection::new(api_server.client(), "leader");
        assert_eq!(election.write_holder(None).await.unwrap(), LeaseWrite::HeldByAnother);

        election.unchanged_since -= LEASE_DURATION;
        assert_eq!(election.write_holder(None).await.unwrap(), LeaseWrite::Written);
    }

    #[tokio::test]
    async fn an_api_server_that_hangs_does_not_hold_up_a_claim() {
        let api_server = StandIn::start(|_| Reply::Never).await;
        let mut election = LeaderElection::new(api_server.client(), "leader");
        assert!(!election.has_claimed_within(Duration::from_millis(100)).await);
    }
}
