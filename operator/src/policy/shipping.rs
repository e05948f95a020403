//! A policy's shippers: which pods there should be, and what they report.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, LogParams, PostParams};
use tiptoe_api::duration;
use tiptoe_api::event::Event;
use tiptoe_api::wal::Shipping;
use tiptoe_crds::policy::BackupPolicy;
use tiptoe_crds::wal::{WalStatus, Window};

use crate::config::Config;
use crate::context::{Context, tolerating};
use crate::metrics::Lag;
use crate::names::SHIPPER_LABEL;
use crate::problem::Problem;
use crate::run::attempt::Attempt;
use crate::run::{self, observe};
use crate::target::{Target, Targets};
use crate::workload::shipper::{self, INSTANCE_ANNOTATION, TARGET_ANNOTATION};
use crate::{clock, names};

/// Beyond the policy's delay by this much, lag shows in the condition and not only in the metric.
const LAG_THRESHOLD: Duration = Duration::from_secs(60);

const DEFAULT_MAX_DELAY: Duration = Duration::from_secs(10);
/// A shipper prints its state every 30 s, so older words are those of one that hangs.
const SILENCE_SECONDS: i64 = 120;

pub struct Shipper {
    pub pod: Pod,
    /// The last state or error that it printed.
    pub said: Option<Result<Shipping, Problem>>,
}

#[derive(Default)]
pub struct Decision {
    pub create: Vec<Pod>,
    pub delete: Vec<String>,
    /// `None` where shipping is off.
    pub status: Option<WalStatus>,
    pub problem: Option<Problem>,
    pub gaps: Vec<(String, Timestamp)>,
    pub lag: Option<Lag>,
}

fn is_running(pod: &Pod) -> bool {
    Attempt { pod: Some(pod.clone()), ..Attempt::default() }.is_running()
}

pub async fn reconcile(
    context: &Context,
    policy: &BackupPolicy,
    targets: &Result<Targets, Problem>,
) -> kube::Result<Decision> {
    let is_on = policy.spec.wal.as_ref().is_some_and(|wal| wal.enabled);
    if !is_on && policy.status.as_ref().is_none_or(|status| status.wal.is_none()) {
        return Ok(Decision::default());
    }
    let (pods, mut shippers) = (context.api::<Pod>(policy), Vec::new());
    let own = ListParams::default().labels(&format!("{SHIPPER_LABEL}={}", policy.uid().unwrap_or_default()));
    for pod in pods.list(&own.match_any()).await?.into_iter().filter(|pod| names::is_owned_by(pod, policy)) {
        let since_seconds = is_running(&pod).then_some(SILENCE_SECONDS);
        // From its log and not its port, which a NetworkPolicy may close.
        let log = observe::log(
            &pods,
            &pod.name_any(),
            LogParams { tail_lines: Some(20), since_seconds, ..LogParams::default() },
        )
        .await;
        let said = log.into_iter().rev().find_map(|event| match event {
            Event::Shipping(shipping) => Some(Ok(shipping)),
            Event::Error(failure) => Some(Err(failure.into())),
            _ => None,
        });
        shippers.push(Shipper { pod, said });
    }
    let mut decision = decide(policy, targets, &shippers, &context.config);
    for pod in &decision.create {
        decision.problem = run::refusal("Pod", pods.create(&PostParams::default(), pod).await)?.or(decision.problem);
    }
    for name in &decision.delete {
        tolerating(404, pods.delete(name, &DeleteParams::default()).await)?;
    }
    context.metrics.set_lag(policy, decision.lag);
    Ok(decision)
}

pub fn decide(
    policy: &BackupPolicy,
    targets: &Result<Targets, Problem>,
    shippers: &[Shipper],
    config: &Config,
) -> Decision {
    let live = || shippers.iter().filter(|it| it.pod.metadata.deletion_timestamp.is_none());
    if policy.spec.wal.as_ref().is_none_or(|wal| !wal.enabled) {
        return Decision { delete: live().map(|it| it.pod.name_any()).collect(), ..Decision::default() };
    }
    let annotation = |pod: &Pod, name: &str| pod.annotations().get(name).cloned().unwrap_or_default();
    let all = targets.as_ref().map_or(&[][..], |targets| &targets.all);
    let wanted: Vec<_> = targets
        .iter()
        .flat_map(|it| all.iter().filter_map(|target| shipper::build(policy, &it.settings, target, config)))
        .collect();
    let is_obsolete = |Shipper { pod, .. }: &&Shipper| {
        let instance = annotation(pod, INSTANCE_ANNOTATION);
        // A mistake in the policy is no reason to stop shipping.
        let is_orphan = all.iter().all(|it| it.instance != instance)
            && targets.as_ref().err().is_none_or(|it| it.reason == "NoMatch");
        // The old one goes only once the new one holds the WAL.
        let successor = wanted
            .iter()
            .find(|it| annotation(it, INSTANCE_ANNOTATION) == instance && it.metadata.name != pod.metadata.name);
        let has_taken_over = |it: &Shipper| {
            Some(&it.pod.metadata.name) == successor.map(|it| &it.metadata.name)
                && (!is_running(pod)
                    || matches!(
                        it.said,
                        Some(Ok(Shipping { holds_wal: true, problem: None, stored_lsn: Some(_), .. }))
                    ))
        };
        let has_ended = matches!(pod.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Failed" | "Succeeded"));
        is_orphan || has_ended || live().any(has_taken_over)
    };
    let delete = live().filter(is_obsolete).map(|it| it.pod.name_any()).collect();

    let of_target = |target: &Target| {
        let own = shippers.iter().filter(|it| annotation(&it.pod, INSTANCE_ANNOTATION) == target.instance);
        own.max_by_key(|it| (it.pod.metadata.deletion_timestamp.is_none(), it.said.is_some(), clock::created(&it.pod)))
    };
    let delay = targets.as_ref().ok().and_then(|it| it.settings.wal_max_delay).unwrap_or(DEFAULT_MAX_DELAY);
    let problems = all.iter().filter_map(|target| match (of_target(target), &target.layout) {
        (Some(shipper), _) => trouble(shipper, delay),
        (None, Err(problem)) => Some(problem.clone()),
        (None, Ok(_)) => Some(starting()),
    });
    // A successor that cannot start must not hide behind the shipper that still writes to the old store.
    let successors = live().filter(|it| wanted.iter().any(|pod| pod.metadata.name == it.pod.metadata.name));
    let held_up = successors.filter_map(|it| trouble(it, delay)).filter(|it| it.reason != "Starting");
    let problem = targets.clone().err().or(problems.chain(held_up).min_by_key(|it| it.reason == "Starting"));
    let reports: Vec<_> = all.iter().filter_map(|target| of_target(target)?.said.as_ref()?.as_ref().ok()).collect();
    let surveys = || reports.iter().filter_map(|it| it.survey.as_ref());
    let mut status = policy.status.as_ref().and_then(|status| status.wal.clone()).unwrap_or_default();
    for survey in surveys().filter(|survey| !survey.windows.is_empty()) {
        let window = |(it, n): (&tiptoe_api::wal::Window, usize)| Window {
            system_id: it.cluster.clone(),
            timeline: it.timeline.into(),
            from: clock::to_api(it.from.checked_add(SignedDuration::from_secs(1)).unwrap_or(it.from)),
            until: (n < survey.windows.len() || survey.needs_backup.is_some()).then(|| clock::to_api(it.until)),
        };
        status.windows.retain(|it| it.system_id != survey.windows[0].cluster);
        status.windows.extend(survey.windows.iter().zip(1..).map(window));
    }
    status.windows.sort_by(|a, b| (&a.system_id, &a.from).cmp(&(&b.system_id, &b.from)));
    let worst = |of: fn(&Shipping) -> u64| reports.iter().map(|it| of(it) as f64).reduce(f64::max);
    Decision {
        create: wanted
            .iter()
            .filter(|pod| shippers.iter().all(|it| it.pod.metadata.name != pod.metadata.name))
            .cloned()
            .collect(),
        delete,
        status: Some(status),
        problem,
        gaps: surveys().filter_map(|it| Some((it.needs_backup.clone()?, it.time))).collect(),
        lag: worst(|it| it.lag_millis)
            .zip(worst(|it| it.lag_bytes))
            .map(|(millis, bytes)| Lag { seconds: millis / 1e3, bytes }),
    }
}

fn starting() -> Problem {
    Problem::transient(
        "Starting",
        "a shipper is starting, or silent",
        "if it stays so, see `kubectl describe pod` on it",
    )
}

/// No message holds a figure that moves, so status changes only at thresholds.
fn trouble(Shipper { pod, said }: &Shipper, delay: Duration) -> Option<Problem> {
    let problem = match said {
        Some(Err(problem)) => problem.clone(),
        Some(Ok(Shipping { problem: Some(failure), .. })) => failure.clone().into(),
        None | Some(Ok(Shipping { survey: None, .. })) => {
            Attempt { pod: Some(pod.clone()), ..Attempt::default() }.obstacle().unwrap_or_else(starting)
        }
        Some(Ok(_)) if !is_running(pod) => {
            Problem::transient("ShipperStopped", "its shipper is not running", "see `kubectl describe pod` on it")
        }
        Some(Ok(Shipping { holds_wal: false, .. })) => Problem::transient(
            "BacklogLimit",
            "the shipper has let go of WAL to protect the disk",
            "check the store, and the free space",
        ),
        Some(Ok(Shipping { survey: Some(survey), .. })) if survey.needs_backup.is_some() => Problem::transient(
            "NeedsBackup",
            "no backup leads to the WAL that is being shipped",
            "one is started unless the policy is suspended",
        ),
        Some(Ok(it)) if Duration::from_millis(it.lag_millis) > delay + LAG_THRESHOLD => Problem::transient(
            "Lagging",
            format!("WAL has waited for over {}", duration::format(delay + LAG_THRESHOLD)),
            "check the store's speed",
        ),
        Some(Ok(_)) => return None,
    };
    Some(Problem {
        message: format!(
            "{}: {}",
            pod.annotations().get(TARGET_ANNOTATION).map_or("", String::as_str),
            problem.message
        ),
        ..problem
    })
}
