//! Whether a namespace allows the pod that a policy needs: by its Pod Security level, and by its service account.

use tiptoe_crds::policy::PolicySpec;

use super::facts::ClusterFacts;
use super::layout::DatabaseLayout;
use crate::reporting::problem::Problem;

/// The annotation that a service account must have, set to `true`, before the operator runs a pod as it.
pub const SERVICE_ACCOUNT_OPT_IN: &str = "tiptoe.dev/allow-backups";

/// Fails where the namespace's Pod Security level would refuse the sidecar's pod.
pub fn check_pod_security(spec: &PolicySpec, layout: &DatabaseLayout, facts: &ClusterFacts) -> Result<(), Problem> {
    let Some(level) = facts.namespace.restrictive_pod_security() else { return Ok(()) };
    let needs_host_path = layout.mounts.iter().any(|mount| mount.volume.host_path.is_some());
    let forbidden = if needs_host_path {
        "the host path that holds the data"
    } else if spec.privileged == Some(true) {
        "the privileged pod that the policy asks for"
    } else {
        return Ok(());
    };
    Err(pod_security_problem(&format!("the namespace enforces Pod Security level {level}, which forbids {forbidden}")))
}

/// Says that Pod Security refuses a pod, and what can be done about it.
pub fn pod_security_problem(cause: &str) -> Problem {
    let hint = "label the namespace pod-security.kubernetes.io/enforce=privileged, or keep the data on a PVC and \
                set privileged: false";
    Problem::stalled("PodSecurityRefused", cause, hint)
}

/// Fails if a service account is named that has not opted in. Without that, writing a policy would lend out any role
/// in the namespace. `opted_in` is `None` if the account does not exist.
pub fn check_service_account(name: Option<&String>, opted_in: Option<bool>) -> Result<(), Problem> {
    let Some(name) = name else { return Ok(()) };
    let hint = format!("give it the annotation {SERVICE_ACCOUNT_OPT_IN}: \"true\"");
    let Some(has_opted_in) = opted_in else {
        let cause = format!("there is no service account {name}");
        return Err(Problem::transient("ServiceAccountNotFound", cause, &format!("create it, and {hint}")));
    };
    if !has_opted_in {
        let cause = format!("service account {name} has not opted in");
        let hint = format!("{hint} to use its cloud role, or give keys in storage.s3.secretRef instead");
        return Err(Problem::stalled("ServiceAccountNotAllowed", cause, &hint));
    }
    Ok(())
}
