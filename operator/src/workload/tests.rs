use serde_json::{Value, json};

use super::backup::{Recipe, build};
use crate::target::{self, Observed};
use crate::testing::{backup, config, observed, pod, policy};

fn pod_spec(policy_patch: Value, observed: &Observed) -> Value {
    let (policy, config) = (policy(policy_patch), config(&["--host-path-namespace=db"]));
    let targets = target::resolve(&policy, observed, &config).unwrap();
    let recipe = Recipe {
        backup: &backup("now", json!({})),
        backup_id: "id",
        known_system_ids: &[],
        neighbour_system_ids: &[],
        spec: &policy.spec,
        settings: &targets.settings,
        placement: targets.all[0].placement.as_ref().unwrap(),
        layout: targets.all[0].layout.as_ref().unwrap(),
        config: &config,
    };
    json!(build("job".into(), &recipe))["spec"]["template"]["spec"].take()
}

#[test]
fn a_policys_text_can_neither_add_a_flag_nor_expand_a_secret() {
    let hostile = json!({"spec": {
        "storage": {"s3": {"prefix": "$(PGPASSWORD) --root=/"}},
        "source": {"dataDirectory": "/x/$(PGPASSWORD)"},
        "postgres": {"database": "$(PGPASSWORD)"},
    }});
    let container = &pod_spec(hostile, &observed(vec![pod("db", json!({}))]))["containers"][0];
    let args = container["args"].as_array().unwrap();
    assert!(args.contains(&json!("--repo=s3://backups/$$(PGPASSWORD) --root=/")));
    assert_eq!(args[args.len() - 2..], [json!("--"), json!("/x/$$(PGPASSWORD)")]);
    assert!(container["env"].as_array().unwrap().contains(&json!({"name": "PGDATABASE", "value": "$$(PGPASSWORD)"})));
}

#[test]
fn a_node_source_mounts_only_the_administrators_prefixes() {
    let source = json!({"podSelector": null, "nodeSelector": {}, "hostPath": "/data/link", "extraHostPaths": ["/mnt/a", "/mnt/b"]});
    let spec = pod_spec(json!({"spec": {"source": source}}), &observed(vec![]));
    let volumes = spec["volumes"].as_array().unwrap().iter().filter(|volume| volume["secret"].is_null());
    let paths: Vec<_> = volumes.map(|volume| &volume["hostPath"]["path"]).collect();
    assert_eq!(paths, ["/data", "/mnt"]);
    assert!(spec["containers"][0]["volumeMounts"].as_array().unwrap().iter().all(|mount| mount["readOnly"] == true));
}

#[test]
fn the_databases_volume_is_never_rewritten() {
    let context = json!({"fsGroup": 26, "runAsUser": 26, "seLinuxOptions": {"level": "s0:c1,c2"}});
    let database = pod("db", json!({"spec": {"securityContext": context}}));
    let spec = pod_spec(json!({"spec": {"privileged": false}}), &observed(vec![database]));
    assert_eq!(spec["securityContext"], json!({"seLinuxOptions": {"level": "s0:c1,c2"}}));
    assert_eq!(spec["containers"][0]["securityContext"]["runAsUser"], 26);
}
