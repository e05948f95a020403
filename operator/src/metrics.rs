//! Prometheus metrics. All but the WAL lag come from policies' status, so a restart loses nothing.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::core::DeserializeGuard;
use kube::runtime::reflector::Store;
use tiptoe_api::endpoint::metric;
use tiptoe_crds::impact::Impact;
use tiptoe_crds::policy::{BackupPolicy, PolicyStatus};

use crate::clock;
use crate::policy::schedule::Schedule;

#[derive(Clone, Copy, Default)]
pub struct Lag {
    pub seconds: f64,
    pub bytes: f64,
}

#[derive(Default)]
pub struct Metrics(Mutex<Sources>);

#[derive(Default)]
struct Sources {
    policies: Vec<Store<DeserializeGuard<BackupPolicy>>>,
    /// By the policy's UID.
    lags: HashMap<String, Lag>,
}

struct Facts<'a> {
    policy: &'a BackupPolicy,
    status: &'a PolicyStatus,
    lag: Option<Lag>,
}

fn seconds(time: &Time) -> f64 {
    clock::from_api(time).as_second() as f64
}

impl Facts<'_> {
    fn condition(&self, type_: &str) -> Option<f64> {
        self.status.conditions.iter().find(|it| it.type_ == type_).map(|it| f64::from(it.status == "True"))
    }

    fn impact(&self) -> Option<&Impact> {
        self.status.last_success.as_ref()?.impact.as_ref()
    }

    fn due(&self) -> Option<f64> {
        let spec = Some(&self.policy.spec).filter(|spec| !spec.suspend)?;
        let Some(last) = &self.status.last_success_time else {
            return Some(clock::created(self.policy).as_second() as f64);
        };
        let next = Schedule::parse(&spec.schedule, spec).and_then(|it| it.next_after(clock::from_api(last)));
        // A mistake in the schedule stops the backups, and must not silence the alert too.
        Some(next.map_or(seconds(last), |next| next.as_second() as f64))
    }
}

type Read = fn(&Facts) -> Option<f64>;

const METRICS: &[(&str, &str, Read)] = &[
    ("policy_ready", "Whether the policy's Ready condition is true.", |it| it.condition("Ready")),
    ("backup_last_success_timestamp_seconds", "When a backup last succeeded.", |it| {
        it.status.last_success_time.as_ref().map(seconds)
    }),
    ("backup_due_timestamp_seconds", "When the backup after the last success is or was due.", |it| it.due()),
    ("backup_failures_total", "Backups that have failed.", |it| Some(it.status.failures as f64)),
    ("backup_duration_seconds", "Of the last success.", |it| Some(it.status.last_success.as_ref()?.seconds as f64)),
    ("backup_read_bytes", "Of the last success.", |it| Some(it.status.last_success.as_ref()?.read_bytes as f64)),
    ("backup_stored_bytes", "Of the last success.", |it| Some(it.status.last_success.as_ref()?.stored_bytes as f64)),
    ("backup_cpu_seconds", "Of the last success.", |it| Some(it.impact()?.cpu_millis as f64 / 1e3)),
    ("backup_yielded_seconds", "How long the last success held back for the database.", |it| {
        Some(it.impact()?.yielded_millis as f64 / 1e3)
    }),
    ("backup_cache_change_bytes", "What the last success did to the database's page cache.", |it| {
        Some((it.impact()?.cached_bytes_after? - it.impact()?.cached_bytes_before?) as f64)
    }),
    ("backup_probe_before_seconds", "A trivial query's p99 wait with no reader at work.", |it| {
        Some(it.impact()?.probe_before.as_ref()?.p99_micros as f64 / 1e6)
    }),
    ("backup_probe_during_seconds", "The same while the last success was reading.", |it| {
        Some(it.impact()?.probe_during.as_ref()?.p99_micros as f64 / 1e6)
    }),
    ("wal_shipping", "Whether the WalShipping condition is true.", |it| it.condition("WalShipping")),
    ("wal_lag_seconds", "The age of the oldest WAL that a shipper has not stored.", |it| it.lag.map(|lag| lag.seconds)),
    ("wal_lag_bytes", "The most WAL that a shipper has not stored.", |it| it.lag.map(|lag| lag.bytes)),
    ("recoverable_since_timestamp_seconds", "Every moment from then until now can be restored to.", |it| {
        it.status
            .wal
            .as_ref()?
            .windows
            .iter()
            .filter(|window| window.until.is_none())
            .map(|window| seconds(&window.from))
            .reduce(f64::max)
    }),
    ("drill_passed", "Whether the DrillPassed condition is true.", |it| it.condition("DrillPassed")),
    ("drill_duration_seconds", "Of the last drill.", |it| {
        Some(it.status.drill.as_ref()?.last_result.as_ref()?.seconds as f64)
    }),
    ("drill_last_success_timestamp_seconds", "When a drill last passed.", |it| {
        it.status.drill.as_ref()?.last_success_time.as_ref().map(seconds)
    }),
];

impl Metrics {
    fn sources(&self) -> MutexGuard<'_, Sources> {
        self.0.lock().expect("no panic holds this lock")
    }

    pub fn watch(&self, policies: Store<DeserializeGuard<BackupPolicy>>) {
        self.sources().policies.push(policies);
    }

    pub fn set_lag(&self, policy: &BackupPolicy, lag: Option<Lag>) {
        let (lags, uid) = (&mut self.sources().lags, policy.uid().unwrap_or_default());
        lags.remove(&uid);
        lags.extend(lag.map(|lag| (uid, lag)));
    }

    /// A replica that is not leading watches nothing, and so says only that.
    pub fn render(&self) -> String {
        let mut sources = self.sources();
        let (guarded, is_leading): (Vec<_>, _) =
            (sources.policies.iter().flat_map(Store::state).collect(), !sources.policies.is_empty());
        let (mut lags, mut all) = (std::mem::take(&mut sources.lags), Vec::new());
        for policy in guarded.iter().filter_map(|it| it.0.as_ref().ok()) {
            // Names and namespaces hold nothing that would need escaping.
            let labels = format!(
                "{{namespace=\"{}\",policy=\"{}\"}}",
                policy.namespace().unwrap_or_default(),
                policy.name_any()
            );
            let lag = lags.remove_entry(&policy.uid().unwrap_or_default());
            all.extend(
                policy
                    .status
                    .as_ref()
                    .map(|status| (labels, Facts { policy, status, lag: lag.as_ref().map(|it| it.1) })),
            );
            sources.lags.extend(lag);
        }
        drop(sources);
        let one = |(name, help, read): &(&str, &str, Read)| {
            metric(
                &format!("tiptoe_{name}"),
                help,
                all.iter().filter_map(|(labels, facts)| Some((labels.as_str(), read(facts)?))),
            )
        };
        metric("tiptoe_leader", "Whether this replica is the one at work.", [("", f64::from(is_leading))])
            + &METRICS.iter().map(one).collect::<String>()
    }
}
