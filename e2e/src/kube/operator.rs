//! Finds, watches and kills the leader, which is the one replica of the operator that holds its Lease and so works.

use std::process::Command;

use super::cluster::lab;
use crate::command::Run;
use crate::wait;

/// Kills the operator's process in the pod that `$1` names, and fails if there is none.
const KILL_OPERATOR_SCRIPT: &str = r#"for pid in $(pgrep -f '^tiptoe-operator'); do if grep -qz "^HOSTNAME=$1$" "/proc/$pid/environ"; then kill -9 "$pid"; killed=1; fi; done; [ "$killed" ]"#;

/// Returns the name of the leader's pod.
pub fn leader() -> String {
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["get", "--namespace=tiptoe", "lease/tiptoe", "--output=jsonpath={.spec.holderIdentity}"]);
    let holder_identity = kubectl.text();
    // An identity is the pod's name, an underscore and a suffix.
    holder_identity.split('_').next().unwrap_or_default().to_owned()
}

/// Kills the leader, so that it has no chance to hand the Lease over, and waits until another replica leads.
pub fn kill_leader() {
    let old_leader = leader();
    lab(&["node", "n1", "sh", "-ec", KILL_OPERATOR_SCRIPT, "sh", &old_leader]).text();
    Command::new("kubectl").args(["delete", "pod", "--namespace=tiptoe", &old_leader]).text();
    wait::until("a new leader", || leader() != old_leader && metrics().contains("tiptoe_leader 1"));
}

/// Returns the leader's metrics as Prometheus text, which is empty while there is no leader.
pub fn metrics() -> String {
    let path = format!("/api/v1/namespaces/tiptoe/pods/{}:8080/proxy/metrics", leader());
    Command::new("kubectl").args(["get", "--raw", &path]).outcome().stdout
}
