//! A policy's shippers: which pods there should be, and what they report.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, LogParams, PostParams};
use tiptoe_api::duration;
use tiptoe_api::event::Event;
use tiptoe_api::wal::Shipping;
use tiptoe_crds::policy::BackupPolicy;
use tiptoe_crds::wal::WalStatus;

use super::{SHIPPING, windows};
use crate::cluster::names::{self, SHIPPER_LABEL};
use crate::controllers::context::{Context, tolerating};
use crate::controllers::run;
use crate::controllers::run::attempt::Attempt;
use crate::controllers::run::observe;
use crate::metrics::{Lag, WalFigures};
use crate::reporting::clock;
use crate::reporting::problem::Problem;
use crate::settings::config::Config;
use crate::target::{Target, Targets};
use crate::workload::shipper::{self, INSTANCE_ANNOTATION, TARGET_ANNOTATION};

/// Beyond the policy's delay by this much, lag shows in the condition and not only in the metric.
const LAG_THRESHOLD: Duration = Duration::from_secs(20);

const DEFAULT_MAX_DELAY: Duration = Duration::from_secs(10);
/// A shipper prints its state every 10 s, so older words are those of one that hangs.
const SILENCE_SECONDS: i64 = 40;
/// A shipper that is being deleted keeps its name for up to two minutes, so its replacement takes another.
const NAME_SUFFIXES: [&str; 3] = ["", "-2", "-3"];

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
    pub figures: Option<WalFigures>,
}

pub struct Case<'a> {
    pub policy: &'a BackupPolicy,
    pub targets: &'a Result<Targets, Problem>,
    pub shippers: &'a [Shipper],
    /// From the last decision, unless the operator has been restarted since.
    pub earlier_figures: Option<WalFigures>,
    pub now: Timestamp,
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
            LogParams { tail_lines: Some(200), since_seconds, ..LogParams::default() },
        )
        .await;
        let said = log.into_iter().rev().find_map(|event| match event {
            Event::Shipping(shipping) => Some(Ok(shipping)),
            Event::Error(failure) => Some(Err(failure.into())),
            _ => None,
        });
        shippers.push(Shipper { pod, said });
    }
    let earlier_figures = context.metrics.wal_figures(policy);
    let case = Case { policy, targets, shippers: &shippers, earlier_figures, now: Timestamp::now() };
    let mut decision = decide(case, &context.config);
    for pod in &decision.create {
        decision.problem = run::refusal("Pod", pods.create(&PostParams::default(), pod).await)?.or(decision.problem);
    }
    for name in &decision.delete {
        tolerating(404, pods.delete(name, &DeleteParams::default()).await)?;
    }
    context.metrics.set_wal_figures(policy, decision.figures.clone());
    Ok(decision)
}

/// Whether `pod` was made from `wanted`, under whichever of its names.
fn is_made_from(pod: &Pod, wanted: &Pod) -> bool {
    pod.name_any().starts_with(&wanted.name_any())
}

/// `None` if a pod like it is there and is staying, or if every name is taken.
fn under_a_free_name(wanted: &Pod, shippers: &[Shipper]) -> Option<Pod> {
    let own = || shippers.iter().map(|shipper| &shipper.pod).filter(|pod| is_made_from(pod, wanted));
    if own().any(|pod| pod.metadata.deletion_timestamp.is_none()) {
        return None;
    }
    let mut names = NAME_SUFFIXES.iter().map(|suffix| wanted.name_any() + suffix);
    let mut pod = wanted.clone();
    pod.metadata.name = Some(names.find(|name| own().all(|pod| pod.name_any() != *name))?);
    Some(pod)
}

pub fn decide(Case { policy, targets, shippers, earlier_figures, now }: Case, config: &Config) -> Decision {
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
        let successor =
            wanted.iter().find(|it| annotation(it, INSTANCE_ANNOTATION) == instance && !is_made_from(pod, it));
        let has_taken_over = |it: &Shipper| {
            successor.is_some_and(|successor| is_made_from(&it.pod, successor))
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
    let successors = live().filter(|it| wanted.iter().any(|pod| is_made_from(&it.pod, pod)));
    let held_up = successors.filter_map(|it| trouble(it, delay)).filter(|it| it.reason != "Starting");
    let problem = targets.clone().err().or(problems.chain(held_up).min_by_key(|it| it.reason == "Starting"));
    let reports: Vec<_> = all.iter().filter_map(|target| of_target(target)?.said.as_ref()?.as_ref().ok()).collect();
    let problem = problem.or_else(|| cut_off(&reports));

    let previous = policy.status.clone().unwrap_or_default();
    let mut status = previous.wal.unwrap_or_default();
    let mut window_ends = earlier_figures.map(|figures| figures.window_ends).unwrap_or_default();
    windows::update(&mut status.windows, &mut window_ends, &reports, &previous.clusters, problem.is_none());
    if problem.is_none() {
        // The same gap's name comes up again if the backup that answered it is lost.
        status.gaps_answered.clear();
    }

    let reported_lag = reports.iter().map(|report| Duration::from_millis(report.lag_millis)).max().unwrap_or_default();
    let is_anyone_silent = all.is_empty() || reports.len() < all.len();
    let lag = if problem.is_some() {
        let condition = previous.conditions.iter().find(|it| it.type_ == SHIPPING && it.status == "False");
        let last_stored = status.windows.iter().filter_map(|window| window.until.as_ref()).max();
        let known =
            condition.map(|it| &it.last_transition_time).into_iter().chain(last_stored.filter(|_| is_anyone_silent));
        Lag::GrowingSince(known.map(clock::from_api).fold(now.checked_sub(reported_lag).unwrap_or(now), Timestamp::min))
    } else {
        Lag::Reported(reported_lag)
    };
    let are_bytes_known = !is_anyone_silent && reports.iter().all(|report| !report.is_lag_bytes_unknown);
    let lag_bytes = reports.iter().map(|report| report.lag_bytes).max().filter(|_| are_bytes_known);
    let surveys = reports.iter().filter_map(|report| report.survey.as_ref());
    Decision {
        create: wanted.iter().filter_map(|pod| under_a_free_name(pod, shippers)).collect(),
        delete,
        status: Some(status),
        problem,
        gaps: surveys.filter_map(|survey| Some((survey.needs_backup.clone()?, survey.time))).collect(),
        figures: Some(WalFigures { lag, lag_bytes, window_ends }),
    }
}

/// A standby that has lost its primary has no lag of its own, and says nothing of the primary's commits.
fn cut_off(reports: &[&Shipping]) -> Option<Problem> {
    let cluster_of = |report: &Shipping| report.survey.as_ref().map(|survey| survey.cluster.clone());
    let is_served =
        |cut_off: &&Shipping| reports.iter().any(|it| !it.is_cut_off && cluster_of(it) == cluster_of(cut_off));
    (!reports.iter().all(is_served)).then(|| {
        let cause = "only standbys are shipped, and none is streaming from a primary";
        Problem::transient("StandbyCutOff", cause, "mend replication, or let the policy match the primary too")
    })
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
