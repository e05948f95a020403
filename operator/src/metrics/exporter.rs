//! Serving `/metrics` and `/healthz`.
//!
//! Each scrape fills a new registry from the policies as they are, so a deleted policy leaves no series behind.

use std::collections::{HashMap, HashSet};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Context as _;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::core::DeserializeGuard;
use kube::runtime::reflector::Store;
use prometheus::{CounterVec, Gauge, GaugeVec, Opts, Registry, TextEncoder};
use tiptoe_crds::clone::DatabaseClone;
use tiptoe_crds::policy::BackupPolicy;

use super::policy::{MetricKind, POLICY_METRICS, PolicyFacts, PolicyMetric};
use super::wal::WalFigures;

const POLICY_LABELS: [&str; 2] = ["namespace", "policy"];

/// Listens at `address`, and answers from a thread of its own.
pub fn serve(address: SocketAddr, metrics: Arc<OperatorMetrics>) -> anyhow::Result<()> {
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    tiptoe_api::endpoint::serve(listener, move |path| match path {
        "/metrics" => Some(metrics.render(Timestamp::now())),
        "/healthz" => Some("ok\n".into()),
        _ => None,
    });
    Ok(())
}

/// What the metrics are read from. The policy controller fills it, and the thread that serves them reads it.
#[derive(Default)]
pub struct OperatorMetrics {
    sources: Mutex<MetricSources>,
}

#[derive(Default)]
struct MetricSources {
    /// One for each watch. A replica that is not leading has none.
    policy_stores: Vec<Store<DeserializeGuard<BackupPolicy>>>,
    clone_stores: Vec<Store<DeserializeGuard<DatabaseClone>>>,
    wal_figures_by_policy_uid: HashMap<String, WalFigures>,
}

impl OperatorMetrics {
    fn sources(&self) -> MutexGuard<'_, MetricSources> {
        self.sources.lock().expect("no panic holds this lock")
    }

    pub fn add_policy_store(&self, policies: Store<DeserializeGuard<BackupPolicy>>) {
        self.sources().policy_stores.push(policies);
    }

    pub fn add_clone_store(&self, clones: Store<DeserializeGuard<DatabaseClone>>) {
        self.sources().clone_stores.push(clones);
    }

    pub fn wal_figures(&self, policy: &BackupPolicy) -> Option<WalFigures> {
        self.sources().wal_figures_by_policy_uid.get(&policy.uid()?).cloned()
    }

    pub fn set_wal_figures(&self, policy: &BackupPolicy, figures: Option<WalFigures>) {
        let uid = policy.uid().unwrap_or_default();
        let by_policy_uid = &mut self.sources().wal_figures_by_policy_uid;
        match figures {
            Some(figures) => by_policy_uid.insert(uid, figures),
            None => by_policy_uid.remove(&uid),
        };
    }

    /// Gives Prometheus's text format. A replica that is not leading watches nothing, and so says only that.
    fn render(&self, now: Timestamp) -> String {
        let mut sources = self.sources();
        let is_leading = !sources.policy_stores.is_empty();
        let stored: Vec<_> = sources.policy_stores.iter().flat_map(Store::state).collect();
        let policies: Vec<_> = stored.iter().filter_map(|guarded| guarded.0.as_ref().ok()).collect();
        sources.forget_all_but(&policies);
        let facts: Vec<_> = policies.iter().filter_map(|policy| sources.facts(policy, now)).collect();
        let stored_clones: Vec<_> = sources.clone_stores.iter().flat_map(Store::state).collect();
        drop(sources);
        let clones: Vec<_> = stored_clones.iter().filter_map(|guarded| guarded.0.as_ref().ok()).collect();
        encode(is_leading, &facts, &clones).expect("the metrics' names and labels are valid")
    }
}

impl MetricSources {
    /// Drops the WAL figures of policies that have been deleted.
    fn forget_all_but(&mut self, policies: &[&BackupPolicy]) {
        let existing_uids: HashSet<_> = policies.iter().filter_map(|policy| policy.metadata.uid.as_ref()).collect();
        self.wal_figures_by_policy_uid.retain(|uid, _| existing_uids.contains(uid));
    }

    /// Returns `None` for a policy that has no status yet.
    fn facts<'a>(&self, policy: &'a BackupPolicy, now: Timestamp) -> Option<PolicyFacts<'a>> {
        let status = policy.status.as_ref()?;
        let wal = self.wal_figures_by_policy_uid.get(&policy.uid().unwrap_or_default()).cloned();
        Some(PolicyFacts { policy, status, wal, now })
    }
}

fn encode(is_leading: bool, policies: &[PolicyFacts], clones: &[&DatabaseClone]) -> prometheus::Result<String> {
    let registry = Registry::new();
    let leader = Gauge::new("tiptoe_leader", "Whether this replica is the one at work.")?;
    leader.set(f64::from(is_leading));
    registry.register(Box::new(leader))?;
    for metric in POLICY_METRICS {
        register(&registry, metric, policies)?;
    }
    super::clone::register(&registry, clones)?;
    TextEncoder::new().encode_to_string(&registry.gather())
}

/// Adds `metric` to the registry, with a sample for each policy that has a value.
fn register(registry: &Registry, metric: &PolicyMetric, policies: &[PolicyFacts]) -> prometheus::Result<()> {
    let options = Opts::new(metric.name, metric.help);
    let samples = policies.iter().filter_map(|facts| Some((label_values(facts.policy), (metric.read)(facts)?)));
    match metric.kind {
        MetricKind::Gauge => {
            let gauges = GaugeVec::new(options, &POLICY_LABELS)?;
            for (labels, value) in samples {
                gauges.with_label_values(&labels).set(value);
            }
            registry.register(Box::new(gauges))
        }
        MetricKind::Counter => {
            let counters = CounterVec::new(options, &POLICY_LABELS)?;
            for (labels, value) in samples {
                counters.with_label_values(&labels).inc_by(value);
            }
            registry.register(Box::new(counters))
        }
    }
}

fn label_values(policy: &BackupPolicy) -> [String; 2] {
    [policy.namespace().unwrap_or_default(), policy.name_any()]
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use kube::runtime::{reflector, watcher};
    use serde_json::json;

    use super::*;
    use crate::metrics::wal::WalLag;
    use crate::testing::{CREATED, policy, seconds_later, time};

    #[test]
    fn a_replica_that_is_not_leading_says_only_that() {
        let expected = "# HELP tiptoe_leader Whether this replica is the one at work.\n\
                        # TYPE tiptoe_leader gauge\n\
                        tiptoe_leader 0\n";
        assert_eq!(OperatorMetrics::default().render(time(CREATED)), expected);
    }

    #[test]
    fn a_policy_has_its_series_until_it_is_deleted() {
        let windows = json!([{"systemId": "7", "timeline": 1, "from": CREATED}]);
        let policy = policy(json!({"status": {"failures": 2, "wal": {"windows": windows}}}));
        let (store, mut writer) = reflector::store();
        writer.apply_watcher_event(&watcher::Event::Apply(DeserializeGuard(Ok(policy.clone()))));
        let metrics = OperatorMetrics::default();
        metrics.add_policy_store(store);
        let window_ends = BTreeMap::from([("7".to_owned(), seconds_later(5))]);
        let figures = WalFigures { lag: WalLag::GrowingSince(time(CREATED)), lag_bytes: None, window_ends };
        metrics.set_wal_figures(&policy, Some(figures));

        let text = metrics.render(seconds_later(90));
        let samples: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        let expected = [
            r#"tiptoe_backup_due_timestamp_seconds{namespace="db",policy="orders"} 1772366400"#,
            r#"tiptoe_backup_failures_total{namespace="db",policy="orders"} 2"#,
            "tiptoe_leader 1",
            r#"tiptoe_recoverable_since_timestamp_seconds{namespace="db",policy="orders"} 1772366400"#,
            r#"tiptoe_recoverable_until_timestamp_seconds{namespace="db",policy="orders"} 1772366405"#,
            r#"tiptoe_wal_lag_seconds{namespace="db",policy="orders"} 90"#,
        ];
        assert_eq!(samples, expected);
        assert!(text.contains("# TYPE tiptoe_backup_failures_total counter\n"), "{text}");

        writer.apply_watcher_event(&watcher::Event::Delete(DeserializeGuard(Ok(policy.clone()))));
        assert!(!metrics.render(seconds_later(90)).contains("orders"));
        assert_eq!(metrics.wal_figures(&policy), None);
    }
}
