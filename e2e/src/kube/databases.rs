//! Runs PostgreSQL pods in a scenario's namespace, and makes volumes for them.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::cluster::lab;
use super::namespace::Namespace;
use super::objects::database_pod;
use crate::command::Run;
use crate::postgres::PASSWORD;
use crate::project;

impl Namespace {
    /// Starts the pod of `manifests/database.yaml` under this name, as `change` leaves it, and gives it tiptoe's role.
    pub fn database(&self, name: &str, change: impl FnOnce(&mut Value)) {
        self.start_database(name, change);
        self.add_role(name);
    }

    /// Starts PostgreSQL on the directory `data` of a volume that a Restore has written to.
    ///
    /// `volume` is an entry for the pod's `volumes`, and `change` may alter the pod before it is created.
    pub fn start_restored(&self, name: &str, volume: Value, change: impl FnOnce(&mut Value)) {
        self.start_database(name, |pod| {
            run_on_restored_volume(pod, volume);
            change(pod);
        });
    }

    fn start_database(&self, name: &str, change: impl FnOnce(&mut Value)) {
        let mut pod = database_pod();
        pod["metadata"]["name"] = json!(name);
        change(&mut pod);
        self.apply(pod).ok();
        self.wait_until_ready(name);
    }

    /// Waits until the pod's first container is ready, and returns the pod.
    #[track_caller]
    pub fn wait_until_ready(&self, pod: &str) -> Value {
        self.wait_for(&format!("pod/{pod}"), |pod| pod["status"]["containerStatuses"][0]["ready"] == true)
    }

    /// Creates the role of `examples/role.sql` in the database of the pod `name`.
    pub fn add_role(&self, name: &str) {
        let role_sql = fs::read_to_string(project("examples/role.sql")).expect("the example");
        let mut psql = self.exec(name, &["psql", "--set=ON_ERROR_STOP=1", &format!("--set=password={PASSWORD}")]);
        psql.with_input(&role_sql).ok();
    }

    /// Returns a command that runs a program in the pod's container `postgres`.
    pub fn exec(&self, pod: &str, arguments: &[&str]) -> Command {
        let mut command = self.kubectl(&["exec", "--stdin", "--container=postgres", pod, "--"]);
        command.args(arguments);
        command
    }

    /// Runs `sql` in the pod's database, asserts that it succeeds, and returns the bare rows.
    pub fn sql(&self, pod: &str, sql: &str) -> String {
        self.exec(pod, &["psql", "--no-align", "--tuples-only", "--command", sql]).text()
    }

    /// Creates a claim on a new local volume at `/data/NAMESPACE-NAME` on the node n1.
    ///
    /// The result is an entry for a pod's `volumes`.
    pub fn claim(&self, name: &str) -> Value {
        let volume_name = format!("{}-{name}", self.name);
        self.apply(local_volume(&volume_name, "n1")).ok();
        self.apply(claim_on_volume(name, &volume_name)).ok();
        json!({"name": "data", "persistentVolumeClaim": {"claimName": name}})
    }
}

/// Changes the pod of `manifests/database.yaml`, so that it starts on what `volume` holds and no policy selects it.
fn run_on_restored_volume(pod: &mut Value, mut volume: Value) {
    volume["name"] = json!("data");
    pod["metadata"]["labels"] = Value::Null;
    pod["spec"]["initContainers"] = Value::Null;
    pod["spec"]["volumes"] = json!([volume]);
    pod["spec"]["containers"][0]["volumeMounts"][0]["subPathExpr"] = Value::Null;
}

/// Makes the directory `/data/NAME` on a node, and returns a PersistentVolume for it.
pub fn local_volume(name: &str, node: &str) -> Value {
    let path = format!("/data/{name}");
    lab(&["node", node, "mkdir", "--mode=777", &path]).text();
    let on_node = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": path},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
        },
    })
}

fn claim_on_volume(claim_name: &str, volume_name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": claim_name},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
            "volumeName": volume_name,
        },
    })
}
