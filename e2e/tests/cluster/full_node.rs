//! A node that the database fills.

use serde_json::json;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::Namespace;

#[test]
fn a_backup_fits_a_nearly_full_node_and_names_what_a_full_one_lacks() {
    let namespace = Namespace::new("full-node");
    // A sidecar has priority -1, so only its `preemptionPolicy` keeps it from preempting a pod of this class.
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "below-backups"}, "value": -2});
    namespace.apply(class).ok();

    let allocatable = namespace.get("node/n2")["status"]["allocatable"].take();
    let number =
        |key: &str, unit: &str| allocatable[key].as_str().unwrap().trim_end_matches(unit).parse::<u64>().unwrap();
    let millicores = number("cpu", "") * 1000 - 20;
    let memory_kib = number("memory", "Ki") - 100 * 1024;
    let all_but_a_little = json!({"cpu": format!("{millicores}m"), "memory": format!("{memory_kib}Ki")});

    let on_n2 = json!({"kubernetes.io/hostname": "n2"});
    namespace.database("orders-db", |pod| {
        pod["spec"]["nodeSelector"] = on_n2.clone();
        // The pod is Guaranteed, so its cgroup is no sibling of the sidecar's.
        for list in ["initContainers", "containers"] {
            pod["spec"][list][0]["resources"] = json!({"requests": all_but_a_little, "limits": all_but_a_little});
        }
    });

    namespace.policy("orders", json!({"startTimeout": "20s"})).ok();
    let status = namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");
    assert!(status["plan"]["reasons"].to_string().contains("holds itself to 25:100"), "{status:#}");

    // Another pod takes the CPU that was left.
    let container = json!({"name": "rest", "image": "localhost/pause:dev", "imagePullPolicy": "Never", "resources": {"requests": {"cpu": "20m"}}});
    let spec = json!({"nodeSelector": on_n2, "priorityClassName": "below-backups", "terminationGracePeriodSeconds": 0, "containers": [container]});
    namespace.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "rest"}, "spec": spec})).ok();
    namespace.kubectl(&["wait", "--for=condition=Ready", "--timeout=120s", "pod/rest"]).text();

    let backup = namespace.back_up_now("no-room", "orders");
    namespace.ended(&backup, "Failed");
    namespace.describes(&backup, &["Unschedulable", "gave up after 20s", "Insufficient cpu", "cpu 10m"]);
    assert_eq!(namespace.get("pod/rest")["status"]["phase"], "Running", "nothing was preempted");
}
