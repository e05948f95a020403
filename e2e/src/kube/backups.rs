//! Creates and watches tiptoe's own objects in a scenario's namespace: BackupPolicies, Backups and Restores.
//!
//! Most scenarios have one policy, named `orders`, and the methods that take no policy's name mean that one.

use serde_json::{Value, json};

use super::cluster::S3_ENDPOINT;
use super::namespace::Namespace;
use super::objects::{condition, example_policy, merge};
use super::operator::metrics;
use crate::command::{Outcome, Run};
use crate::files::Scratch;
use crate::postgres::{self, Server};
use crate::tiptoe::Tiptoe;
use crate::wait;

impl Namespace {
    /// Applies `examples/policy.yaml`, aimed at the lab's store, with `patch` merged into its spec.
    pub fn policy(&self, name: &str, patch: Value) -> Outcome {
        self.apply(self.policy_manifest(name, patch))
    }

    /// Returns the object that [`Self::policy`] applies.
    pub fn policy_manifest(&self, name: &str, patch: Value) -> Value {
        let mut policy = example_policy();
        policy["metadata"]["name"] = json!(name);
        policy["metadata"]["namespace"] = json!(self.name);
        merge(&mut policy["spec"], json!({"storage": {"s3": {"endpoint": S3_ENDPOINT, "prefix": self.name}}}));
        merge(&mut policy["spec"], patch);
        policy
    }

    /// Creates an object of one of tiptoe's kinds, and returns it as `KIND.tiptoe.dev/NAME`, since CloudNativePG has
    /// a Backup too.
    #[track_caller]
    pub fn create(&self, kind: &str, name: &str, spec: Value) -> String {
        let object = json!({
            "apiVersion": "tiptoe.dev/v1alpha1",
            "kind": kind,
            "metadata": {"name": name},
            "spec": spec,
        });
        self.apply(object).ok();
        format!("{kind}.tiptoe.dev/{name}")
    }

    /// Creates a Backup, and returns it as [`Self::create`] does, without waiting for it.
    pub fn back_up_now(&self, name: &str, policy: &str) -> String {
        self.create("Backup", name, json!({"policyRef": {"name": policy}}))
    }

    /// Does what [`Self::restore_into_claim`] does, and starts a pod of the same name on the claim.
    #[track_caller]
    pub fn restore_and_start(&self, name: &str, spec: Value) {
        let volume = self.restore_into_claim(name, spec);
        self.start_restored(name, volume, |_| {});
    }

    /// Restores from the policy `orders` into a new claim, and returns an entry for a pod's `volumes`.
    ///
    /// `spec` holds the rest of the Restore's spec.
    #[track_caller]
    pub fn restore_into_claim(&self, name: &str, mut spec: Value) -> Value {
        let volume = self.claim(name);
        merge(&mut spec, json!({"policyRef": {"name": "orders"}, "into": {"claimName": name, "subPath": "data"}}));
        let restore = self.create("Restore", name, spec);
        self.ended(&restore, "Succeeded");
        volume
    }

    /// Lists the pods that ship WAL.
    pub fn shippers(&self) -> Vec<Value> {
        let is_shipper = |pod: &Value| pod["metadata"]["labels"]["app.kubernetes.io/component"] == "shipper";
        self.list("pods").into_iter().filter(is_shipper).collect()
    }

    /// Returns the value of one of the operator's metrics for the policy `orders`, if it has one.
    pub fn metric(&self, name: &str) -> Option<f64> {
        let series = format!(r#"{name}{{namespace="{}",policy="orders"}} "#, self.name);
        metrics().lines().find_map(|line| line.strip_prefix(&series)?.parse().ok())
    }

    /// Waits until a condition of the policy `orders` has this reason, and returns the policy.
    #[track_caller]
    pub fn wait_for_reason(&self, type_: &str, reason: &str) -> Value {
        self.wait_for("backuppolicy/orders", |policy| condition(policy, type_)["reason"] == reason)
    }

    /// Waits until the repository can be restored to `time`.
    #[track_caller]
    pub fn wait_until_recoverable(&self, time: &str) {
        let arguments = ["restore", "--dry-run", "--no-space-check", "--target-time", time, "/nonexistent"];
        let mut dry_run = self.repository().command(&arguments);
        wait::until(&format!("{time} to be recoverable"), || dry_run.outcome().code == Some(0));
    }

    /// Waits until a policy has made a Backup whose name starts with `prefix`, and returns it with its kind.
    pub fn backup_named(&self, prefix: &str) -> String {
        wait::for_value(prefix, || {
            let names =
                self.kubectl(&["get", "backups.tiptoe.dev", "--output=jsonpath={.items[*].metadata.name}"]).text();
            let name = names.split(' ').find(|name| name.starts_with(prefix))?;
            Some(format!("backup.tiptoe.dev/{name}"))
        })
    }

    /// Waits for a Backup or a Restore to end, asserts that it has ended in `phase`, and returns its status.
    #[track_caller]
    pub fn ended(&self, backup: &str, phase: &str) -> Value {
        let mut object = self.wait_for(backup, |object| !object["status"]["completionTime"].is_null());
        let status = object["status"].take();
        assert_eq!(status["phase"], phase, "{status:#}");
        status
    }

    /// Waits until the Backup's sidecar has read some bytes, and returns the sidecar's pod.
    pub fn copying_pod(&self, backup: &str) -> Value {
        let has_read_bytes = |backup: &Value| backup["status"]["progress"]["doneBytes"].as_u64() > Some(0);
        let backup = self.wait_for(backup, has_read_bytes);
        let job_name = &backup["status"]["jobName"];
        let is_of_job = |pod: &Value| !job_name.is_null() && pod["metadata"]["ownerReferences"][0]["name"] == *job_name;
        self.list("pods").into_iter().find(is_of_job).expect("the backup is still running")
    }

    /// Returns the command line, aimed from outside the cluster at the repository of this namespace's policies.
    pub fn repository(&self) -> Tiptoe {
        Tiptoe::on_s3(S3_ENDPOINT, &format!("backups/{}", self.name))
    }

    /// Restores the backup that a Backup's `status` names, outside the cluster, and has PostgreSQL judge it.
    pub fn restore_and_judge(&self, status: &Value, scratch: &Scratch) -> Server {
        let id = status["backupId"].as_str().expect("an ID");
        let dir = scratch.path(id);
        self.repository().restore(&dir).args(["--backup", id]).text();
        postgres::hand_to_owner(&dir);
        Server::judge(18, &dir)
    }
}
