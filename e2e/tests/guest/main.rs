//! The machine that users have: four NVMe drives in RAID0 and cgroup v2, here a virtual one.

use std::process::Command;

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::kube::{Namespace, lab, merge};
use tiptoe_e2e::node_database::NodeDatabase;
use tiptoe_e2e::project;

const MIB: u64 = 1 << 20;

/// Runs one of the scripts beside this file in a guest of its own, and returns the JSON that it reports.
fn reports_of(script: &str) -> Vec<Value> {
    let output = Command::new(project("e2e/lab/guest")).arg(project("e2e/tests/guest").join(script)).text();
    output
        .lines()
        .filter_map(|line| line.strip_prefix("report "))
        .map(|json| serde_json::from_str(json).expect(json))
        .collect()
}

#[test]
fn a_bare_host_with_cgroup_v2_and_no_dontcache() {
    let expected = json!({"weight": 25, "cgroup": "0::/tiptoe", "cgroupLeft": false, "cachedBefore": 2 * MIB, "cachedAfter": 2 * MIB, "sameBytes": true});
    assert_eq!(reports_of("bare-host"), [expected]);
}

#[test]
fn the_sidecar_finds_each_kind_of_stripe_and_one_read_spans_it() {
    let reports = reports_of("stripes");
    let expected = [
        ("md0 (raid0), 4 drives", 4),
        ("md0p1 on md0 (raid0), 4 drives", 4),
        ("(vg-lv), 4 drives", 4),
        ("md0 (raid0), 4 drives", 8),
    ];
    assert_eq!(reports.len(), expected.len());
    for (report, (device, read_mib)) in reports.iter().zip(expected) {
        let plan = &report["plan"];
        assert!(plan["reasons"].to_string().contains(device), "{report:#}");
        assert_eq!(plan["ioMode"], "direct");
        assert_eq!(plan["readSizeBytes"], read_mib * MIB);
        assert_eq!(report["fullReads"], 1, "{report:#}");

        // Each of the four drives served its quarter of that one read.
        let quarter_in_sectors = read_mib * MIB / 4 / 512;
        let sectors = report["sectors"].as_array().unwrap();
        assert_eq!(sectors.len(), 4, "{report:#}");
        assert!(sectors.iter().all(|count| count.as_u64() >= Some(quarter_in_sectors)), "{report:#}");
    }
}

#[test]
fn the_operators_job_runs_on_raid0_under_cgroup_v2() {
    let namespace = Namespace::new("guest");
    let scratch = Scratch::default();
    let database = NodeDatabase::start(&["guest"]);
    database.sql("CREATE TABLE t AS SELECT generate_series(1, 10000) AS n");
    let mut spec = NodeDatabase::policy("g1");
    merge(&mut spec, json!({"tuning": {"maxReadRate": "1Mi"}}));
    namespace.policy("orders", spec).ok();

    let backup = namespace.backup_named("orders-first");
    let uid = namespace.copying_pod(&backup)["metadata"]["uid"].take();
    // The script prints the limits of the pod's cgroup, then those of the container that the sidecar runs in.
    let script = r#"
        cd /sys/fs/cgroup/pods/kubepods/burstable/pod"$1" && cat cpu.weight memory.max
        for container in */; do
            if [ "$(cat "/proc/$(head -n 1 "$container/cgroup.procs")/comm")" = tiptoe ]; then
                cat "$container/cpu.weight" "$container/memory.max"
            fi
        done"#;
    let limits = lab(&["guest", "sh", "-c", script, "sh", uid.as_str().unwrap()]).text();
    let memory = namespace.get("backuppolicy/orders")["status"]["targets"][0]["plan"]["memoryBytes"].to_string();
    assert_eq!(limits.split_whitespace().collect::<Vec<_>>(), ["25", &memory, "25", &memory]);

    let status = namespace.ended(&backup, "Succeeded");
    assert_eq!(status["plan"]["ioMode"], "direct");
    assert_eq!(status["plan"]["readSizeBytes"], 4 * MIB);
    assert!(status["plan"]["reasons"].to_string().contains("whole stripes of md0 (raid0)"), "{status:#}");
    assert_eq!(namespace.restore_and_judge(&status, &scratch).sql("SELECT sum(n) FROM t"), "50005000");
}
