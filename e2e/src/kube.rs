//! The lab's cluster, through `kubectl`. Each scenario has a namespace, and a prefix in the bucket.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::command::{Outcome, Run};
use crate::files::Scratch;
use crate::postgres::{self, PASSWORD, Server};
use crate::tiptoe::Tiptoe;
use crate::{project, wait};

pub const S3_ENDPOINT: &str = "http://10.200.0.1:9000";

/// Runs `e2e/lab/cluster`.
pub fn lab(arguments: &[&str]) -> Command {
    let mut command = Command::new(project("e2e/lab/cluster"));
    command.args(arguments);
    command
}

/// As a JSON merge patch does.
pub fn merge(base: &mut Value, patch: Value) {
    json_patch::merge(base, &patch);
}

/// The objects in one of the project's YAML files.
fn objects(path: &str) -> Vec<Value> {
    let json = Command::new("kubectl")
        .args(["create", "--dry-run=client", "--output=json", "--filename"])
        .arg(project(path))
        .text();
    serde_json::Deserializer::from_str(&json).into_iter().map(|object| object.expect("JSON")).collect()
}

/// Deleted when dropped, after showing what it held if the scenario failed.
pub struct Namespace {
    pub name: String,
}

impl Namespace {
    /// It starts with the Secrets that the example policy names.
    pub fn new(name: &str) -> Self {
        let namespace = Self { name: name.to_owned() };
        namespace.kubectl(&["create", "namespace", name]).text();
        wait::until("the default service account", || namespace.try_get("serviceaccount/default").is_some());
        for secret in objects("e2e/manifests/database.yaml").into_iter().skip(1) {
            namespace.apply(secret).ok();
        }
        namespace
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("kubectl");
        command.args(["--namespace", &self.name]).args(arguments);
        command
    }

    pub fn apply(&self, mut object: Value) -> Outcome {
        object["metadata"]["namespace"] = json!(self.name);
        self.kubectl(&["apply", "--filename=-"]).with_input(&object.to_string())
    }

    pub fn try_get(&self, what: &str) -> Option<Value> {
        serde_json::from_str(&self.kubectl(&["get", what, "--output=json"]).outcome().stdout).ok()
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        self.try_get(what).unwrap_or_else(|| panic!("there is no {what}"))
    }

    pub fn list(&self, kind: &str) -> Vec<Value> {
        self.get(kind)["items"].as_array().cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait::for_value(what, || self.try_get(what).filter(&holds))
    }

    /// Starts `manifests/database.yaml` under this name, as `change` leaves it, and gives it tiptoe's role.
    pub fn database(&self, name: &str, change: impl FnOnce(&mut Value)) {
        let mut pod = objects("e2e/manifests/database.yaml").remove(0);
        pod["metadata"]["name"] = json!(name);
        change(&mut pod);
        self.apply(pod).ok();
        self.kubectl(&["wait", "--for=condition=Ready", "--timeout=180s", &format!("pod/{name}")]).text();
        let role = fs::read_to_string(project("examples/role.sql")).expect("the example");
        self.exec(name, &["psql", "--set=ON_ERROR_STOP=1", &format!("--set=password={PASSWORD}")])
            .with_input(&role)
            .ok();
    }

    pub fn exec(&self, pod: &str, arguments: &[&str]) -> Command {
        let mut command = self.kubectl(&["exec", "--stdin", "--container=postgres", pod, "--"]);
        command.args(arguments);
        command
    }

    pub fn sql(&self, pod: &str, sql: &str) -> String {
        self.exec(pod, &["psql", "--no-align", "--tuples-only", "--command", sql]).text()
    }

    /// `examples/policy.yaml`, aimed at the lab's store, with `patch` merged into its spec.
    pub fn policy(&self, name: &str, patch: Value) -> Outcome {
        let mut policy = objects("examples/policy.yaml").remove(0);
        policy["metadata"]["name"] = json!(name);
        merge(&mut policy["spec"], json!({"storage": {"s3": {"endpoint": S3_ENDPOINT, "prefix": self.name}}}));
        merge(&mut policy["spec"], patch);
        self.apply(policy)
    }

    /// Returns the new Backup as `backup/NAME`.
    pub fn back_up_now(&self, name: &str, policy: &str) -> String {
        let spec = json!({"policyRef": {"name": policy}});
        self.apply(
            json!({"apiVersion": "tiptoe.dev/v1alpha1", "kind": "Backup", "metadata": {"name": name}, "spec": spec}),
        )
        .ok();
        format!("backup/{name}")
    }

    /// The Backup that the policy made under a name that starts with `prefix`, as `backup/NAME`.
    pub fn backup_named(&self, prefix: &str) -> String {
        let names = || self.kubectl(&["get", "backups", "--output=jsonpath={.items[*].metadata.name}"]).text();
        wait::for_value(prefix, || {
            names().split(' ').find(|name| name.starts_with(prefix)).map(|name| format!("backup/{name}"))
        })
    }

    /// Waits for the Backup to end, asserts how, and returns its status.
    #[track_caller]
    pub fn ended(&self, backup: &str, phase: &str) -> Value {
        let status = self.wait_for(backup, |backup| !backup["status"]["completionTime"].is_null())["status"].take();
        assert_eq!(status["phase"], phase, "{status:#}");
        status
    }

    /// Waits until the Backup's sidecar is reading, and returns its pod.
    pub fn copying_pod(&self, backup: &str) -> Value {
        let status =
            self.wait_for(backup, |b| b["status"]["progress"]["doneBytes"].as_u64() > Some(0))["status"].take();
        let is_its = |pod: &Value| pod["metadata"]["ownerReferences"][0]["name"] == status["jobName"];
        self.list("pods")
            .into_iter()
            .find(|pod| !status["jobName"].is_null() && is_its(pod))
            .expect("the backup is still running")
    }

    /// Waits until `kubectl describe` says all of `words` in its conditions, and again in its Events.
    #[track_caller]
    pub fn describes(&self, what: &str, words: &[&str]) {
        wait::until(&format!("{what} to say {words:?}"), || {
            let description = self.kubectl(&["describe", what]).text();
            let (status, events) = description.split_once("\nEvents:").expect("a section of Events");
            words.iter().all(|word| status.contains(word) && events.contains(word))
        });
    }

    pub fn repository(&self) -> Tiptoe {
        Tiptoe::on_s3(S3_ENDPOINT, &format!("backups/{}", self.name))
    }

    /// Restores a backup outside the cluster, and has PostgreSQL judge it.
    pub fn restore_and_judge(&self, status: &Value, scratch: &Scratch) -> Server {
        let id = status["backupId"].as_str().expect("an ID");
        let dir = scratch.path(id);
        self.repository().restore(&dir).args(["--backup", id]).text();
        postgres::hand_to_owner(&dir);
        Server::judge(18, &dir)
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.kubectl(&["describe", "backuppolicies,backups,jobs,pods"]).outcome().stdout);
        }
        self.kubectl(&["delete", "namespace", &self.name, "--wait=false"]).outcome();
    }
}
