//! What the pods may and may not do to the database, the node and the Secrets.

use k8s_openapi::api::core::v1::PodSpec;
use kube::ResourceExt;
use serde_json::json;

use super::fixtures::ResolvedPolicy;
use crate::cluster::namespace_rules::NamespaceRules;
use crate::settings::pod_options::PodOptions;
use crate::testing::{backup, config, database_clone, observed, pod, policy};
use crate::workload::clone::CloneJob;

fn backup_pod(resolved: &ResolvedPolicy) -> PodSpec {
    let job = resolved.backup_job(&backup("now", json!({}))).build("job".into());
    job.spec.unwrap().template.spec.unwrap()
}

#[test]
fn a_policys_text_can_neither_add_a_flag_nor_expand_a_secret() {
    let resolved = ResolvedPolicy::of_one_pod(json!({"spec": {
        "storage": {"s3": {"prefix": "$(PGPASSWORD) --root=/"}},
        "source": {"dataDirectory": "/x/$(PGPASSWORD)"},
        "postgres": {"database": "$(PGPASSWORD)"},
    }}));
    let container = backup_pod(&resolved).containers.remove(0);
    let args = container.args.unwrap();
    assert!(args.contains(&"--repo=s3://backups/$$(PGPASSWORD) --root=/".to_owned()));
    assert_eq!(args[args.len() - 2..], ["--", "/x/$$(PGPASSWORD)"]);
    let database = container.env.unwrap().into_iter().find(|variable| variable.name == "PGDATABASE").unwrap();
    assert_eq!(json!(database), json!({"name": "PGDATABASE", "value": "$$(PGPASSWORD)"}));
}

#[test]
fn the_kubelet_expands_only_the_pods_own_uid() {
    let resolved = ResolvedPolicy::of_one_pod(json!({"spec": {"storage": {"s3": {"region": "$(POD_UID)"}}}}));
    let args = backup_pod(&resolved).containers.remove(0).args.unwrap();
    let expanded: Vec<_> = args.iter().filter(|arg| arg.replace("$$", "").contains('$')).collect();
    assert_eq!(expanded, ["--own-cgroup=$(POD_UID)"]);
}

#[test]
fn a_node_source_mounts_only_the_administrators_prefixes() {
    let source = json!({
        "podSelector": null, "nodeSelector": {}, "hostPath": "/data/link", "extraHostPaths": ["/mnt/a", "/mnt/b"],
    });
    let mut spec = backup_pod(&ResolvedPolicy::new(json!({"spec": {"source": source}}), &observed(vec![])));
    let data_volumes = spec.volumes.unwrap().into_iter().filter(|volume| volume.secret.is_none());
    let paths: Vec<_> = data_volumes.map(|volume| volume.host_path.unwrap().path).collect();
    assert_eq!(paths, ["/data", "/mnt"]);
    let mounts = spec.containers.remove(0).volume_mounts.unwrap();
    assert!(mounts.iter().all(|mount| mount.read_only == Some(true)));
}

#[test]
fn the_databases_volume_is_never_rewritten() {
    let context = json!({"fsGroup": 26, "runAsUser": 26, "seLinuxOptions": {"level": "s0:c1,c2"}, "seLinuxChangePolicy": "Recursive"});
    let database = pod("db", json!({"spec": {"securityContext": context}}));
    let spec = backup_pod(&ResolvedPolicy::new(json!({"spec": {"privileged": false}}), &observed(vec![database])));
    assert_eq!(
        json!(spec.security_context),
        json!({"seLinuxOptions": {"level": "s0:c1,c2"}, "seLinuxChangePolicy": "Recursive"})
    );
    assert_eq!(json!(spec.volumes)[0]["persistentVolumeClaim"], json!({"claimName": "data", "readOnly": true}));
    assert_eq!(spec.containers[0].security_context.as_ref().unwrap().run_as_user, Some(26));
}

#[test]
fn a_shippers_name_changes_when_its_pod_does_and_only_then() {
    let name = |spec| ResolvedPolicy::of_one_pod(json!({"spec": spec})).shipper_pod().build().unwrap().name_any();
    let plain = name(json!({}));
    assert_eq!(name(json!({"schedule": "0 4 * * *"})), plain);
    assert_ne!(name(json!({"storage": {"compression": "zstd"}})), plain);
    assert_ne!(name(json!({"podLabels": {"team": "orders"}})), plain);
}

#[test]
fn a_clones_image_gets_no_privilege_no_key_and_nothing_that_the_privileged_container_reads() {
    for (policy_spec, clone_spec, allows_privileged, is_mounted) in [
        (json!({}), json!({}), true, true),
        (json!({}), json!({}), false, false),
        (json!({}), json!({"privileged": false}), true, false),
        (json!({"privileged": false}), json!({"privileged": true}), true, false),
    ] {
        let mut policy = policy(json!({"spec": policy_spec}));
        policy.spec.storage = crate::testing::from_json(
            json!({"s3": {"bucket": "b", "secretRef": {"name": "keys"}}, "encryption": {"secretRef": {"name": "key"}}}),
        );
        let mut clone = database_clone(json!({"spec": clone_spec}));
        clone.spec.image = Some("tenant".into());
        clone.spec.sql = Some("SELECT '$(HOME)'".into());
        clone.spec.login_secret_ref = crate::testing::from_json(json!({"name": "staging", "usernameKey": "user"}));
        let config = &config(&[]);
        let options = &PodOptions::of_clone(&clone.spec, Some(&policy), config).unwrap();
        let pod_security = (!allows_privileged).then(|| "baseline".to_owned());
        let namespace = &NamespaceRules { pod_security, openshift_uids: None };
        let job = CloneJob { clone: &clone, policy: Some(&policy), database: None, options, namespace, config };
        let pod = job.build("job".into()).unwrap().spec.unwrap().template.spec.unwrap();

        let server = json!(pod.containers[0]);
        assert_eq!(server["image"], "tenant");
        assert_eq!(server["securityContext"]["capabilities"], json!({"drop": ["ALL"], "add": []}));
        assert_eq!(server["securityContext"]["runAsUser"], 999);
        let variables = json!([
            {"name": "TIPTOE_SQL", "value": "SELECT '$$(HOME)'"},
            {"name": "TIPTOE_LOGIN", "valueFrom": {"secretKeyRef": {"name": "staging", "key": "user"}}},
            {"name": "TIPTOE_LOGIN_PASSWORD", "valueFrom": {"secretKeyRef": {"name": "staging", "key": "password"}}},
        ]);
        assert_eq!(server["env"], variables);
        let mounts = pod.containers[0].volume_mounts.iter().flatten();
        let writable = mounts.filter(|mount| mount.read_only != Some(true)).map(|mount| mount.mount_path.as_str());
        let expected: &[&str] =
            if is_mounted { &["/etc/passwd", "/tmp"] } else { &["/etc/passwd", "/tiptoe-scratch", "/tmp"] };
        assert_eq!(writable.collect::<Vec<_>>(), expected);
        assert!(!server.to_string().contains("/etc/tiptoe"), "{server}");

        let others = pod.init_containers.iter().flatten().chain(&pod.containers[1..]);
        assert!(others.into_iter().all(|container| container.image.as_deref() == Some("tiptoe:test")));
        let whole = json!(pod).to_string();
        assert_eq!(whole.contains(r#""privileged":true"#), is_mounted);
        assert!(!whole.contains("hostPath") && !whole.contains("Bidirectional"));
    }
}
