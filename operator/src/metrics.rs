//! Prometheus metrics. All but the WAL lag come from policies' status, so a restart loses nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::core::DeserializeGuard;
use kube::runtime::reflector::Store;
use tiptoe_api::endpoint::metric;
use tiptoe_crds::impact::Impact;
use tiptoe_crds::policy::{BackupPolicy, PolicyStatus};

use crate::controllers::policy::retention;
use crate::reporting::clock;
use crate::settings::schedule::Schedule;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lag {
    Reported(Duration),
    /// Something is wrong, so nothing after this moment is known to be stored.
    GrowingSince(Timestamp),
}

impl Lag {
    pub fn seconds(self, now: Timestamp) -> f64 {
        match self {
            Self::Reported(lag) => lag.as_secs_f64(),
            Self::GrowingSince(moment) => now.duration_since(moment).as_secs_f64().max(0.0),
        }
    }
}

/// What changes too often to be written to a policy's status.
#[derive(Clone, Debug, PartialEq)]
pub struct WalFigures {
    pub lag: Lag,
    pub lag_bytes: Option<u64>,
    /// By system identifier, where the last window ended when a shipper last said.
    pub window_ends: BTreeMap<String, Timestamp>,
}

#[derive(Default)]
pub struct Metrics(Mutex<Sources>);

#[derive(Default)]
struct Sources {
    policies: Vec<Store<DeserializeGuard<BackupPolicy>>>,
    /// By the policy's UID.
    wal: HashMap<String, WalFigures>,
}

struct Facts<'a> {
    policy: &'a BackupPolicy,
    status: &'a PolicyStatus,
    wal: Option<WalFigures>,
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
    ("wal_lag_seconds", "The age of the oldest WAL that is not known to be stored.", |it| {
        Some(it.wal.as_ref()?.lag.seconds(Timestamp::now()))
    }),
    ("wal_lag_bytes", "The most WAL that a shipper has not stored.", |it| Some(it.wal.as_ref()?.lag_bytes? as f64)),
    ("retention_at_risk", "Whether the RetentionAtRisk condition is true.", |it| {
        it.status.last_success.as_ref().map(|_| it.condition(retention::AT_RISK).unwrap_or(0.0))
    }),
    ("recoverable_until_timestamp_seconds", "The last moment that every cluster can be restored to.", |it| {
        let reported = &it.wal.as_ref()?.window_ends;
        let mut ends = BTreeMap::new();
        for window in &it.status.wal.as_ref()?.windows {
            let end = window.until.as_ref().map(clock::from_api).or(reported.get(&window.system_id).copied())?;
            ends.insert(&window.system_id, end);
        }
        ends.into_values().min().map(|end| end.as_second() as f64)
    }),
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

    pub fn wal_figures(&self, policy: &BackupPolicy) -> Option<WalFigures> {
        self.sources().wal.get(&policy.uid()?).cloned()
    }

    pub fn set_wal_figures(&self, policy: &BackupPolicy, figures: Option<WalFigures>) {
        let (by_policy, uid) = (&mut self.sources().wal, policy.uid().unwrap_or_default());
        by_policy.remove(&uid);
        by_policy.extend(figures.map(|figures| (uid, figures)));
    }

    /// A replica that is not leading watches nothing, and so says only that.
    pub fn render(&self) -> String {
        let mut sources = self.sources();
        let (guarded, is_leading): (Vec<_>, _) =
            (sources.policies.iter().flat_map(Store::state).collect(), !sources.policies.is_empty());
        // Only the figures of policies that still exist are put back.
        let (mut by_policy, mut all) = (std::mem::take(&mut sources.wal), Vec::new());
        for policy in guarded.iter().filter_map(|it| it.0.as_ref().ok()) {
            // Names and namespaces hold nothing that would need escaping.
            let labels = format!(
                "{{namespace=\"{}\",policy=\"{}\"}}",
                policy.namespace().unwrap_or_default(),
                policy.name_any()
            );
            let entry = by_policy.remove_entry(&policy.uid().unwrap_or_default());
            let wal = entry.as_ref().map(|(_, figures)| figures.clone());
            all.extend(policy.status.as_ref().map(|status| (labels, Facts { policy, status, wal })));
            sources.wal.extend(entry);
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
