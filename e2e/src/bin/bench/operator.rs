//! The operator with a fleet, on the lab's API server. The nodes have no kubelets, so the first backups queue.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::Namespace;
use tiptoe_e2e::wait;

use crate::measure::{memory_mib, process_seconds};
use crate::table::{Reference, Table};

const POLICIES: usize = 1000;
const NODES: usize = 200;
const OTHER_PODS: usize = 10_000;
const REST: Duration = Duration::from_secs(30);

fn send(namespace: &Namespace, verb: &[&str], objects: impl Iterator<Item = Value>) {
    let objects: Vec<_> = objects.map(|object| object.to_string()).collect();
    std::thread::scope(|scope| {
        for share in objects.chunks(objects.len().div_ceil(8)) {
            let mut kubectl = namespace.kubectl(verb);
            scope.spawn(move || {
                kubectl.args(["--validate=false", "--output=name", "--filename=-"]).with_input(&share.concat()).ok()
            });
        }
    });
}

fn pod(app: &str, n: usize) -> Value {
    let container =
        json!({"name": "postgres", "image": "none", "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    let volumes = json!([{"name": "data", "hostPath": {"path": "/data/pg"}}]);
    let spec = json!({"nodeName": format!("fleet-{}", n % NODES), "containers": [container], "volumes": volumes, "tolerations": [{"operator": "Exists"}]});
    let ready = json!({"name": "postgres", "ready": true, "image": "none", "imageID": "", "restartCount": 0});
    let (name, status) =
        (format!("{app}-{n}"), json!({"podIP": "10.200.9.9", "qosClass": "BestEffort", "containerStatuses": [ready]}));
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec, "status": status})
}

/// Until one of `words` has been shown for each policy. Listing them over and over would load the API server.
fn await_all(namespace: &Namespace, kind: &str, words: &[&str]) {
    let mut watch = namespace.kubectl(&["get", kind, "--no-headers", "--watch", "--request-timeout=300s"]).start();
    let lines = BufReader::new(watch.child().stdout.take().expect("piped")).lines().map_while(Result::ok);
    let mut seen = BTreeSet::new();
    let are_all_seen = lines.filter(|line| words.iter().any(|word| line.contains(word))).any(|line| {
        seen.extend(line.split_whitespace().next().map(str::to_owned));
        seen.len() == POLICIES
    });
    assert!(are_all_seen, "only {} {kind} became {words:?}", seen.len());
}

pub fn run() -> Vec<Table> {
    // Dropped in a panic, it would describe every pod. It goes with the cluster.
    let namespace = std::mem::ManuallyDrop::new(Namespace::new("fleet"));
    let node = |n| {
        let status = json!({"capacity": {"cpu": "8", "memory": "64Gi", "pods": "0"}});
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("fleet-{n}")}, "status": status})
    };
    let policy = |n| {
        let source = json!({"podSelector": {"matchLabels": {"app": format!("db-{n}")}}});
        let spec = json!({"schedule": "0 3 * * *", "source": source, "postgres": {"secretRef": {"name": "login"}}, "storage": {"s3": {"bucket": "backups"}}});
        json!({"apiVersion": "tiptoe.dev/v1alpha1", "kind": "BackupPolicy", "metadata": {"name": format!("db-{n}")}, "spec": spec})
    };
    eprintln!("creating the fleet");
    send(&namespace, &["create"], (0..NODES).map(node));
    send(&namespace, &["create"], (0..OTHER_PODS).map(|n| pod("other", n)).chain((0..POLICIES).map(|n| pod("db", n))));
    send(&namespace, &["replace", "--subresource=status"], (0..POLICIES).map(|n| pod("db", n)));
    send(&namespace, &["create"], (0..POLICIES).map(policy));

    Command::new("kubectl").args(["scale", "--namespace=tiptoe", "deployment/tiptoe", "--replicas=1"]).text();
    let find = || {
        Some(Command::new("pgrep").args(["--full", "^tiptoe-operator"]).outcome().stdout).filter(|pid| !pid.is_empty())
    };
    let (pid, started) = (wait::for_value("the operator to start", find).trim().to_owned(), Instant::now());
    await_all(&namespace, "backuppolicies", &["Scheduled"]);
    let reconciled = started.elapsed().as_secs_f64();
    await_all(&namespace, "backups", &["Queued", "Unschedulable"]);
    let settled = started.elapsed().as_secs_f64();

    // Any write gives its object a new version.
    let versions = || {
        let versions = r#"--output=jsonpath={range .items[*]}{.metadata.resourceVersion}{"\n"}{end}"#;
        let events = namespace
            .kubectl(&["get", "events", "--field-selector=reportingComponent=tiptoe-operator", versions])
            .text();
        let all = namespace.kubectl(&["get", "backuppolicies,backups,jobs", versions]).text() + "\n" + &events;
        all.lines().map(str::to_owned).collect::<BTreeSet<_>>()
    };
    std::thread::sleep(Duration::from_secs(10));
    let (before, cpu_before) = (versions(), process_seconds(&pid).0);
    std::thread::sleep(REST);
    let (cpu, writes) = (process_seconds(&pid).0 - cpu_before, versions().difference(&before).count());

    let title = format!("{POLICIES} policies, {NODES} nodes and {OTHER_PODS} other pods in one namespace");
    let columns =
        ["All policies ready s", "All first backups placed s", "Peak memory MiB", "Writes at rest", "CPU at rest %"];
    let mut table = Table::new(title, &columns, Reference::None);
    table.add(
        "operator",
        &[reconciled, settled, memory_mib(&pid, "VmHWM"), writes as f64, cpu / REST.as_secs_f64() * 100.0],
    );
    vec![table]
}
