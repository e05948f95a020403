//! The lab's cluster, through `kubectl`. Each scenario has a namespace, and a prefix in the bucket.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::command::{Outcome, Run};
use crate::files::Scratch;
use crate::postgres::{self, PASSWORD, Server};
use crate::tiptoe::Tiptoe;
use crate::{project, wait};

pub const HUB_ADDRESS: &str = "10.200.0.1";
pub const S3_PORT: u16 = 9000;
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

pub fn database_pod() -> Value {
    objects("e2e/manifests/database.yaml").remove(0)
}

/// A condition of an object, or null.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|it| it["type"] == type_)
        .unwrap_or(&Value::Null)
}

/// The operator's replica that holds the Lease.
pub fn leader() -> String {
    let mut holder = Command::new("kubectl");
    holder.args(["get", "--namespace=tiptoe", "lease/tiptoe", "--output=jsonpath={.spec.holderIdentity}"]);
    holder.text().split('_').next().unwrap_or_default().to_owned()
}

/// Gives it no chance to hand the Lease over, and waits for the next leader.
pub fn kill_leader() {
    let old = leader();
    let kill = r#"for pid in $(pgrep -f '^tiptoe-operator'); do if grep -qz "^HOSTNAME=$1$" "/proc/$pid/environ"; then kill -9 "$pid"; killed=1; fi; done; [ "$killed" ]"#;
    lab(&["node", "n1", "sh", "-ec", kill, "sh", &old]).text();
    Command::new("kubectl").args(["delete", "pod", "--namespace=tiptoe", &old]).text();
    wait::until("a new leader", || leader() != old && metrics().contains("tiptoe_leader 1"));
}

/// Empty while there is no leader.
pub fn metrics() -> String {
    Command::new("kubectl")
        .args(["get", "--raw", &format!("/api/v1/namespaces/tiptoe/pods/{}:8080/proxy/metrics", leader())])
        .outcome()
        .stdout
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

    pub fn shippers(&self) -> Vec<Value> {
        let is_shipper = |pod: &Value| pod["metadata"]["labels"]["app.kubernetes.io/component"] == "shipper";
        self.list("pods").into_iter().filter(is_shipper).collect()
    }

    /// Changes these entries of a Secret, and leaves the others.
    pub fn set_secret(&self, name: &str, entries: &[(&str, &str)]) {
        let patch = json!({"stringData": Value::from_iter(entries.iter().copied())});
        self.kubectl(&["patch", "secret", name, "--type=merge", "--patch-file=/dev/stdin"])
            .with_input(&patch.to_string())
            .ok();
    }

    /// The operator's sample for the policy `orders`.
    pub fn metric(&self, name: &str) -> Option<f64> {
        let start = format!(r#"{name}{{namespace="{}",policy="orders"}} "#, self.name);
        metrics().lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }

    #[track_caller]
    pub fn wait_for(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait::for_value(what, || self.try_get(what).filter(&holds))
    }

    /// Starts `manifests/database.yaml` under this name, as `change` leaves it, and gives it tiptoe's role.
    pub fn database(&self, name: &str, change: impl FnOnce(&mut Value)) {
        self.start_database(name, change);
        self.add_role(name);
    }

    fn start_database(&self, name: &str, change: impl FnOnce(&mut Value)) {
        let mut pod = database_pod();
        pod["metadata"]["name"] = json!(name);
        change(&mut pod);
        self.apply(pod).ok();
        self.wait_until_ready(name);
    }

    /// Starts PostgreSQL on the directory `data` of a volume that a Restore has written to.
    pub fn start_restored(&self, name: &str, mut volume: Value, change: impl FnOnce(&mut Value)) {
        self.start_database(name, |pod| {
            volume["name"] = json!("data");
            pod["metadata"]["labels"].take();
            pod["spec"]["initContainers"].take();
            pod["spec"]["volumes"] = json!([volume]);
            pod["spec"]["containers"][0]["volumeMounts"][0]["subPathExpr"].take();
            change(pod);
        });
    }

    #[track_caller]
    pub fn wait_until_ready(&self, pod: &str) -> Value {
        self.wait_for(&format!("pod/{pod}"), |pod| pod["status"]["containerStatuses"][0]["ready"] == true)
    }

    pub fn add_role(&self, name: &str) {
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
        self.create("Backup", name, json!({"policyRef": {"name": policy}}))
    }

    /// Returns the new object as `KIND/NAME`.
    #[track_caller]
    pub fn create(&self, kind: &str, name: &str, spec: Value) -> String {
        self.apply(
            json!({"apiVersion": "tiptoe.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}),
        )
        .ok();
        format!("{kind}/{name}")
    }

    /// A claim on a new local volume at `/data/NAMESPACE-NAME` on n1. Returns it as a pod's volume.
    pub fn claim(&self, name: &str) -> Value {
        let (volume_name, path) = (format!("{}-{name}", self.name), format!("/data/{}-{name}", self.name));
        lab(&["node", "n1", "mkdir", "--mode=777", &path]).text();
        let on_n1 =
            json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1"]}]});
        let (size, modes) = (json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
        let volume = json!({"capacity": size, "accessModes": modes, "local": {"path": path}, "nodeAffinity": {"required": {"nodeSelectorTerms": [on_n1]}}});
        let claim = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": volume_name});
        for (kind, name, spec) in [("PersistentVolume", &*volume_name, volume), ("PersistentVolumeClaim", name, claim)]
        {
            self.apply(json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec})).ok();
        }
        json!({"name": "data", "persistentVolumeClaim": {"claimName": name}})
    }

    /// Restores from the policy `orders` into a new claim, and starts a pod of the same name on it.
    #[track_caller]
    pub fn restore_and_start(&self, name: &str, mut spec: Value) {
        let volume = self.claim(name);
        merge(&mut spec, json!({"policyRef": {"name": "orders"}, "into": {"claimName": name, "subPath": "data"}}));
        self.ended(&self.create("Restore", name, spec), "Succeeded");
        self.start_restored(name, volume, |_| {});
    }

    /// Waits until the policy `orders` has that reason in a condition.
    #[track_caller]
    pub fn wait_for_reason(&self, type_: &str, reason: &str) -> Value {
        self.wait_for("backuppolicy/orders", |policy| condition(policy, type_)["reason"] == reason)
    }

    /// Waits until the repository can be restored to `time`.
    #[track_caller]
    pub fn wait_until_recoverable(&self, time: &str) {
        let mut dry_run = self.repository().command(&[
            "restore",
            "--dry-run",
            "--no-space-check",
            "--target-time",
            time,
            "/nonexistent",
        ]);
        wait::until(&format!("{time} to be recoverable"), || dry_run.outcome().code == Some(0));
    }

    /// The Backup that the policy made under a name that starts with `prefix`, as `backup/NAME`.
    pub fn backup_named(&self, prefix: &str) -> String {
        let names = || self.kubectl(&["get", "backups", "--output=jsonpath={.items[*].metadata.name}"]).text();
        wait::for_value(prefix, || {
            names().split(' ').find(|name| name.starts_with(prefix)).map(|name| format!("backup/{name}"))
        })
    }

    /// Waits for a Backup or a Restore to end, asserts how, and returns its status.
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
            eprintln!("{}", self.kubectl(&["describe", "backuppolicies,backups,restores,pods"]).outcome().stdout);
            eprintln!(
                "{}",
                self.kubectl(&["logs", "--selector=app.kubernetes.io/managed-by=tiptoe", "--all-containers"])
                    .outcome()
                    .stdout
            );
        }
        self.kubectl(&["delete", "namespace", &self.name, "--wait=false"]).outcome();
    }
}
