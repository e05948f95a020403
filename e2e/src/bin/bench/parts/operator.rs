//! Measures the operator with a large fleet of policies, pods and nodes, on a real API server.
//!
//! The nodes have no kubelets, so nothing runs on them, and each policy's first backup stays in the queue.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::mem::ManuallyDrop;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::Namespace;
use tiptoe_e2e::wait;

use crate::measure::{peak_memory_mib, process_cpu_time};
use crate::table::{Reference, Table};

const COLUMNS: [&str; 5] =
    ["All policies ready s", "All first backups placed s", "Peak memory MiB", "Writes at rest", "CPU at rest %"];
/// Each policy has a database pod of its own.
const POLICIES: usize = 1000;
const NODES: usize = 200;
const OTHER_PODS: usize = 10_000;
const PARALLEL_KUBECTLS: usize = 8;
/// The operator gets this long to finish its last writes, before it counts as being at rest.
const TIME_TO_SETTLE: Duration = Duration::from_secs(10);
const TIME_AT_REST: Duration = Duration::from_secs(30);

pub fn run() -> Vec<Table> {
    // If the namespace were dropped in a panic, it would describe every pod. It goes away with the cluster.
    let namespace = ManuallyDrop::new(Namespace::new("fleet"));
    create_fleet(&namespace);

    let pid = start_operator();
    let started = Instant::now();
    wait_for_all_policies(&namespace, "backuppolicies", &["Scheduled"]);
    let policies_ready_seconds = started.elapsed().as_secs_f64();
    wait_for_all_policies(&namespace, "backups", &["Queued", "Unschedulable"]);
    let backups_placed_seconds = started.elapsed().as_secs_f64();

    thread::sleep(TIME_TO_SETTLE);
    let versions_before = list_resource_versions(&namespace);
    let cpu_seconds_before = process_cpu_time(&pid).own_seconds;
    thread::sleep(TIME_AT_REST);
    let cpu_seconds = process_cpu_time(&pid).own_seconds - cpu_seconds_before;
    let cpu_percent = cpu_seconds / TIME_AT_REST.as_secs_f64() * 100.0;
    // Any write gives its object a new version.
    let writes = list_resource_versions(&namespace).difference(&versions_before).count();

    let title = format!("{POLICIES} policies, {NODES} nodes and {OTHER_PODS} other pods in one namespace");
    let mut table = Table::new(title, &COLUMNS, Reference::None);
    let row = [policies_ready_seconds, backups_placed_seconds, peak_memory_mib(&pid), writes as f64, cpu_percent];
    table.add("operator", &row);
    vec![table]
}

fn create_fleet(namespace: &Namespace) {
    eprintln!("creating the fleet");
    let database_pods = || (0..POLICIES).map(|number| pod_object("db", number));
    let other_pods = (0..OTHER_PODS).map(|number| pod_object("other", number));
    send_objects(namespace, &["create"], (0..NODES).map(node_object));
    send_objects(namespace, &["create"], other_pods.chain(database_pods()));
    // Creating a pod drops its status, and no kubelet will write one.
    send_objects(namespace, &["replace", "--subresource=status"], database_pods());
    send_objects(namespace, &["create"], (0..POLICIES).map(policy_object));
}

/// Passes the objects to a `kubectl` verb such as `create`, in several processes at once.
fn send_objects(namespace: &Namespace, verb: &[&str], objects: impl Iterator<Item = Value>) {
    let objects: Vec<String> = objects.map(|object| object.to_string()).collect();
    thread::scope(|scope| {
        for share in objects.chunks(objects.len().div_ceil(PARALLEL_KUBECTLS)) {
            let mut kubectl = namespace.kubectl(verb);
            kubectl.args(["--validate=false", "--output=name", "--filename=-"]);
            scope.spawn(move || kubectl.with_input(&share.concat()).ok());
        }
    });
}

fn node_object(number: usize) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": format!("fleet-{number}")},
        "status": {"capacity": {"cpu": "8", "memory": "64Gi", "pods": "0"}},
    })
}

/// Returns a pod that looks like a running database. Its name, `PREFIX-NUMBER`, is also its label `app`.
fn pod_object(prefix: &str, number: usize) -> Value {
    let name = format!("{prefix}-{number}");
    let volume_mount = json!({"name": "data", "mountPath": "/data"});
    let container_status =
        json!({"name": "postgres", "ready": true, "image": "none", "imageID": "", "restartCount": 0});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": {
            "nodeName": format!("fleet-{}", number % NODES),
            "containers": [{"name": "postgres", "image": "none", "volumeMounts": [volume_mount]}],
            "volumes": [{"name": "data", "hostPath": {"path": "/data/pg"}}],
            "tolerations": [{"operator": "Exists"}],
        },
        "status": {"podIP": "10.200.9.9", "qosClass": "BestEffort", "containerStatuses": [container_status]},
    })
}

/// Returns a policy that selects the database pod of the same name.
fn policy_object(number: usize) -> Value {
    let name = format!("db-{number}");
    json!({
        "apiVersion": "tiptoe.dev/v1alpha1",
        "kind": "BackupPolicy",
        "metadata": {"name": name},
        "spec": {
            "schedule": "0 3 * * *",
            "source": {"podSelector": {"matchLabels": {"app": name}}},
            "postgres": {"secretRef": {"name": "login"}},
            "storage": {"s3": {"bucket": "backups", "secretRef": {"name": "s3-keys"}}},
        },
    })
}

/// Scales the operator up from no replica to one, and returns the ID of its process.
fn start_operator() -> String {
    Command::new("kubectl").args(["scale", "--namespace=tiptoe", "deployment/tiptoe", "--replicas=1"]).text();
    wait::for_value("the operator to start", || {
        let pid = Command::new("pgrep").args(["--full", "^tiptoe-operator"]).outcome().stdout;
        if pid.is_empty() { None } else { Some(pid.trim().to_owned()) }
    })
}

/// Waits until `kubectl get` has shown one of `words` for as many objects of `kind` as there are policies.
///
/// It watches them, because listing them over and over would load the API server.
fn wait_for_all_policies(namespace: &Namespace, kind: &str, words: &[&str]) {
    let mut watch = namespace.kubectl(&["get", kind, "--no-headers", "--watch", "--request-timeout=300s"]).start();
    let output = BufReader::new(watch.child().stdout.take().expect("piped"));
    let mut names_seen = BTreeSet::new();
    for line in output.lines().map_while(Result::ok) {
        if !words.iter().any(|word| line.contains(word)) {
            continue;
        }
        if let Some(name) = line.split_whitespace().next() {
            names_seen.insert(name.to_owned());
        }
        if names_seen.len() == POLICIES {
            return;
        }
    }
    panic!("only {} {kind} became {words:?}", names_seen.len());
}

/// Returns the resource version of every object that the operator may write.
fn list_resource_versions(namespace: &Namespace) -> BTreeSet<String> {
    let only_versions = r#"--output=jsonpath={range .items[*]}{.metadata.resourceVersion}{"\n"}{end}"#;
    let from_operator = "--field-selector=reportingComponent=tiptoe-operator";
    let of_events = namespace.kubectl(&["get", "events", from_operator, only_versions]).text();
    let of_objects = namespace.kubectl(&["get", "backuppolicies,backups,jobs", only_versions]).text();
    of_objects.lines().chain(of_events.lines()).map(str::to_owned).collect()
}
