//! From a policy to the databases that it matches, each with its layout and plan or with a problem.

pub mod hardware;
pub mod layout;
mod pod;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use tiptoe_api::plan::{self, Machine, Plan};
use tiptoe_crds::policy::BackupPolicy;

use self::hardware::Hardware;
use self::layout::Layout;
#[cfg(test)]
use crate::cluster::selectors::selects;
use crate::reporting::problem::Problem;
use crate::settings::config::Config;
use crate::settings::{Settings, host_path};

pub const SERVICE_ACCOUNT_OPT_IN: &str = "tiptoe.dev/allow-backups";

/// What the cluster holds that bears on one policy.
#[derive(Default)]
pub struct Observed {
    pub pods: Vec<Pod>,
    /// The matching nodes, or those of the matching pods.
    pub nodes: Vec<Node>,
    /// The namespace's enforced Pod Security level.
    pub pod_security: Option<String>,
    /// `None` if the policy's service account does not exist.
    pub service_account_opted_in: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Targets {
    pub settings: Settings,
    /// Never empty, and sorted by name.
    pub all: Vec<Target>,
    pub one_cluster: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub name: String,
    /// The UID of the pod or the node: another when it is replaced under the same name.
    pub instance: String,
    /// Known as soon as the database has a node, even if it cannot be backed up.
    pub placement: Option<Placement>,
    pub layout: Result<Layout, Problem>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub node: String,
    pub hardware: Hardware,
    pub plan: Plan,
    pub privileged: bool,
}

impl Targets {
    /// Those that one run backs up.
    pub fn chosen(&self) -> Vec<&Target> {
        match self.one_cluster {
            true => self.all.iter().find(|target| target.layout.is_ok()).or(self.all.first()).into_iter().collect(),
            false => self.all.iter().collect(),
        }
    }
}

pub fn resolve(policy: &BackupPolicy, observed: &Observed, config: &Config) -> Result<Targets, Problem> {
    let (source, settings) = (&policy.spec.source, Settings::resolve(&policy.spec, config)?);
    if let Some(path) = &source.host_path {
        host_path::allowed_prefix(path, config)?;
        host_path::check_namespace(&policy.namespace().unwrap_or_default(), config)?;
    }
    check_service_account(policy.spec.service_account_name.as_ref(), observed.service_account_opted_in)?;

    let target =
        |(name, instance): (String, Option<String>), node: Result<&Node, Problem>, layout: Result<Layout, Problem>| {
            let placement = node.and_then(|node| place(policy, node, observed, &settings));
            let layout = layout.and_then(|layout| {
                placement.as_ref().map_err(Clone::clone)?;
                check_pod_security(policy, &layout, observed).map(|()| layout)
            });
            Target { name, instance: instance.unwrap_or_default(), placement: placement.ok(), layout }
        };
    let of_pod = |pod: &Pod| {
        let node_name = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
        let node = observed.nodes.iter().find(|node| node.metadata.name.as_ref() == node_name);
        target((pod.name_any(), pod.uid()), node.ok_or_else(|| pod::not_ready(pod)), pod::layout(pod, source, config))
    };
    let of_node = |node| {
        target((ResourceExt::name_any(node), ResourceExt::uid(node)), Ok(node), layout::of_node(node, source, config))
    };
    let (mut all, kind): (Vec<_>, _) = match source.node_selector {
        Some(_) => (observed.nodes.iter().map(of_node).collect(), "nodeSelector matches no node"),
        None => (observed.pods.iter().map(of_pod).collect(), "podSelector matches no pod in this namespace"),
    };
    if all.is_empty() {
        return Err(Problem::transient(
            "NoMatch",
            format!("source.{kind}"),
            "correct the selector, or start the database",
        ));
    }
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Targets { settings, all, one_cluster: source.one_cluster })
}

fn restrictive_level(observed: &Observed) -> Option<&str> {
    observed.pod_security.as_deref().filter(|level| *level != "privileged")
}

fn place(policy: &BackupPolicy, node: &Node, observed: &Observed, settings: &Settings) -> Result<Placement, Problem> {
    let hardware = hardware::of(node)?;
    let machine = Machine { memory_limit_bytes: settings.memory_limit_bytes, ..hardware.machine.clone() };
    let mut plan =
        plan::plan(&machine, &settings.plan).map_err(|error| Problem::invalid_spec(error.problem, &error.hint))?;
    plan.reasons.insert(0, hardware.explanation.clone());
    let unprivileged_since = match (policy.spec.privileged, restrictive_level(observed)) {
        (Some(false), _) => Some("privileged is false".to_owned()),
        (_, Some(level)) => Some(format!("the namespace enforces Pod Security level {level}")),
        _ => None,
    };
    plan.reasons.extend(unprivileged_since.iter().map(|why| {
        format!("unprivileged, as {why}: it runs as the database's UID and holds its CPU share in user space, not by cgroup weight")
    }));
    Ok(Placement { node: node.name_any(), hardware, plan, privileged: unprivileged_since.is_none() })
}

fn check_pod_security(policy: &BackupPolicy, layout: &Layout, observed: &Observed) -> Result<(), Problem> {
    let Some(level) = restrictive_level(observed) else { return Ok(()) };
    let forbidden = match () {
        () if layout.mounts.iter().any(|mount| mount.volume.host_path.is_some()) => "the host path that holds the data",
        () if policy.spec.privileged == Some(true) => "the privileged pod that the policy asks for",
        () => return Ok(()),
    };
    Err(pod_security_problem(&format!("the namespace enforces Pod Security level {level}, which forbids {forbidden}")))
}

pub fn pod_security_problem(cause: &str) -> Problem {
    let hint = "label the namespace pod-security.kubernetes.io/enforce=privileged, or keep the data on a PVC and \
                set privileged: false";
    Problem::stalled("PodSecurityRefused", cause, hint)
}

/// Without the opt-in, writing a policy would lend out any role in the namespace.
pub fn check_service_account(name: Option<&String>, opted_in: Option<bool>) -> Result<(), Problem> {
    let Some(name) = name else { return Ok(()) };
    let hint = format!("give it the annotation {SERVICE_ACCOUNT_OPT_IN}: \"true\"");
    match opted_in {
        Some(true) => Ok(()),
        Some(false) => {
            Err(Problem::stalled("ServiceAccountNotAllowed", format!("service account {name} has not opted in"), &hint))
        }
        None => Err(Problem::transient(
            "ServiceAccountNotFound",
            format!("there is no service account {name}"),
            &format!("create it, and {hint}"),
        )),
    }
}
