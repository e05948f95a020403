//! What every kind of pod says to quotas, meshes, autoscalers, EKS and OpenShift.

use k8s_openapi::api::batch::v1::Job;
use serde_json::{Value, json};

use super::fixtures::{ResolvedPolicy, restore};
use crate::cluster::namespace_rules::NamespaceRules;
use crate::settings::drill::DrillKind;
use crate::settings::pod_options::PodOptions;
use crate::target::{self, ClusterFacts};
use crate::testing::{backup, config, database_clone, from_json, observed, pod, policy};
use crate::workload::clone::CloneJob;
use crate::workload::drill::DrillJob;
use crate::workload::restore::RestoreJob;

/// The metadata and the spec of each kind of pod that one policy leads to.
struct EveryPod {
    backup: Value,
    shipper: Value,
    restore: Value,
    drill: Value,
    quick_drill: Value,
    clone: Value,
}

impl EveryPod {
    fn of(policy_patch: Value, database_patch: Value, namespace: NamespaceRules) -> Self {
        let namespace = &namespace;
        let facts = ClusterFacts {
            namespace: namespace.clone(),
            service_account_opted_in: Some(true),
            ..observed(vec![pod("db", database_patch)])
        };
        let resolved = ResolvedPolicy::new(policy_patch, &facts);
        let ResolvedPolicy { policy, targets, .. } = &resolved;
        let config = &config(&["--drill-image=postgres"]);
        let database = &targets.all[0];
        let template = |job: Job| json!(job.spec.unwrap().template);
        let drill = &from_json(json!({"schedule": "@daily"}));
        let drill_of = |kind| DrillJob { policy, kind, drill, system_id: "7", database, config }.build("j".into());

        let restore = &restore(json!({}));
        let options = &PodOptions::of_restore(&restore.spec, Some(policy), config).unwrap();
        let restore = RestoreJob { restore, policy: Some(policy), options, namespace, config };
        let clone = &database_clone(json!({}));
        let options = &PodOptions::of_clone(&clone.spec, Some(policy), config).unwrap();
        let clone = CloneJob { clone, policy: Some(policy), database: Some(database), options, namespace, config };
        Self {
            backup: template(resolved.backup_job(&backup("now", json!({}))).build("j".into())),
            shipper: json!(resolved.shipper_pod().build().unwrap()),
            restore: template(restore.build("j".into()).unwrap()),
            drill: template(drill_of(DrillKind::Full).unwrap()),
            quick_drill: template(drill_of(DrillKind::Quick).unwrap()),
            clone: template(clone.build("j".into()).unwrap()),
        }
    }

    fn with_spec(spec: Value) -> Self {
        Self::of(json!({"spec": spec}), json!({}), NamespaceRules::default())
    }

    fn all(&self) -> [&Value; 6] {
        [&self.backup, &self.shipper, &self.restore, &self.drill, &self.quick_drill, &self.clone]
    }
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    ["containers", "initContainers"].into_iter().filter_map(|list| pod["spec"][list].as_array()).flatten()
}

#[test]
fn every_container_has_the_policys_resources() {
    let resources = json!({"requests": {"cpu": "100m", "memory": "512Mi"}, "limits": {"cpu": 2}});
    let pods = EveryPod::with_spec(json!({"resources": resources}));
    for container in pods.all().into_iter().flat_map(containers) {
        assert_eq!(container["resources"]["requests"], json!({"cpu": "100m", "memory": "536870912"}));
        assert_eq!(container["resources"]["limits"]["cpu"], "2");
    }
    let memory_limit = |pod: &Value| pod["spec"]["containers"][0]["resources"]["limits"]["memory"].clone();
    assert_eq!([memory_limit(&pods.shipper), memory_limit(&pods.restore)], ["536870912", "1024Mi"]);
}

#[test]
fn a_mesh_is_kept_out_unless_the_policy_joins_it() {
    for pod in EveryPod::with_spec(json!({})).all() {
        assert_eq!(pod["metadata"]["labels"]["sidecar.istio.io/inject"], "false");
        assert_eq!(pod["metadata"]["annotations"]["linkerd.io/inject"], "disabled");
    }
    for pod in EveryPod::with_spec(json!({"joinMesh": true})).all() {
        assert!(!pod["metadata"].to_string().contains("inject"), "{pod}");
        assert_eq!(pod["metadata"]["annotations"]["sidecar.istio.io/nativeSidecar"], "true");
    }
}

#[test]
fn the_pods_beside_a_database_run_on_a_tainted_node_and_never_keep_it_from_going() {
    let pods = EveryPod::with_spec(json!({}));
    for pod in [&pods.backup, &pods.shipper] {
        assert_eq!(pod["spec"]["tolerations"], json!([{"operator": "Exists", "effect": "NoSchedule"}]));
        assert_eq!(pod["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"], "true");
        assert!(pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"].is_null());
    }
    assert_eq!(pods.restore["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"], "true");
}

#[test]
fn copies_tolerate_what_the_database_was_last_seen_to() {
    let tolerations = json!([{"key": "databases", "operator": "Exists"}]);
    let patch = json!({"status": {"databasePod": {"tolerations": tolerations}}});
    let pods = EveryPod::of(patch, json!({}), NamespaceRules::default());
    for pod in [&pods.restore, &pods.drill, &pods.quick_drill, &pods.clone] {
        assert_eq!(pod["spec"]["tolerations"], tolerations);
    }
}

#[test]
fn a_copys_server_gets_the_databases_extension_volumes() {
    let mounts = json!([{"name": "data", "mountPath": "/pg"}, {"name": "e", "mountPath": "/extensions/vector"}]);
    let env = json!([{"name": "LD_LIBRARY_PATH", "value": "/extensions/vector/system"}]);
    let volumes = json!([
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "e", "image": {"reference": "vector:1"}},
    ]);
    let spec = json!({"containers": [{"name": "postgres", "volumeMounts": mounts, "env": env}], "volumes": volumes});
    let pods = EveryPod::of(json!({}), json!({"spec": spec}), NamespaceRules::default());
    for (pod, setting) in [
        (&pods.drill, r#"{"name":"EXTENSION_DIRS","value":"/extensions/vector"}"#),
        (&pods.quick_drill, "--extension-dir=/extensions/vector"),
        (&pods.clone, "--extension-dir=/extensions/vector"),
    ] {
        assert!(pod["spec"]["volumes"].to_string().contains(r#""image":{"reference":"vector:1"}"#));
        let server = &pod["spec"]["containers"][0];
        assert_eq!(server["volumeMounts"][1]["mountPath"], "/extensions/vector");
        assert!(server.to_string().contains(setting), "{server}");
        assert!(server["env"].as_array().unwrap().contains(&env[0]));
        assert!(containers(pod).skip(1).all(|other| !other.to_string().contains("/extensions")));
    }
}

#[test]
fn on_openshift_every_pod_follows_the_database() {
    let annotations = json!({"openshift.io/sa.scc.uid-range": "1000680000/10000"});
    let namespace = NamespaceRules::of(&from_json(json!({"metadata": {"annotations": annotations}})));
    let with_uid = |uid: i64| {
        let database = json!({"spec": {"securityContext": {"runAsUser": uid}}});
        EveryPod::of(json!({"status": {"databasePod": {"uid": uid}}}), database, namespace.clone())
    };
    for container in with_uid(1000680007).all().into_iter().flat_map(containers) {
        assert_eq!(container["securityContext"]["runAsUser"], 1000680007);
        assert_eq!(container["securityContext"]["allowPrivilegeEscalation"], false);
    }
    let exempt = with_uid(26);
    for pod in [&exempt.backup, &exempt.restore] {
        assert_eq!(pod["spec"]["containers"][0]["securityContext"]["runAsUser"], 0);
    }
    assert_eq!(namespace.confined_uid(None), Some(1000680000));
}

#[test]
fn the_default_service_accounts_role_is_used_only_if_it_has_opted_in() {
    let facts = ClusterFacts { service_account_opted_in: Some(false), ..observed(vec![pod("db", json!({}))]) };
    let keyless = json!({"storage": {"s3": {"secretRef": null}}});
    let policy = policy(json!({"spec": keyless}));
    let problem = target::resolve(&policy, &facts, &config(&[])).unwrap_err();
    assert!(problem.message.starts_with("service account default has not opted in"), "{problem:?}");
    assert!(target::resolve(&policy, &facts, &config(&["--allow-node-role"])).is_ok());

    let without_role = |pod: &Value| pod["metadata"]["annotations"]["eks.amazonaws.com/skip-containers"].clone();
    let opted_in = EveryPod::with_spec(keyless);
    assert_eq!([without_role(&opted_in.backup), without_role(&opted_in.clone)], [Value::Null, json!("tiptoe")]);
    for pod in EveryPod::with_spec(json!({})).all() {
        let skipped = without_role(pod);
        let skipped: Vec<_> = skipped.as_str().unwrap().split(',').collect();
        assert!(containers(pod).all(|container| skipped.contains(&container["name"].as_str().unwrap())));
    }
}

#[test]
fn a_proxy_reaches_every_container_that_has_the_keys() {
    let proxy = json!({"secretRef": {"name": "proxy"}, "noProxy": ".svc"});
    let from_secret = json!({"name": "HTTPS_PROXY", "valueFrom": {"secretKeyRef": {"name": "proxy", "key": "url"}}});
    for pod in EveryPod::with_spec(json!({"storage": {"s3": {"proxy": proxy}}})).all() {
        let sidecar = containers(pod).find(|container| container["args"].to_string().contains("--repo")).unwrap();
        let variables = sidecar["env"].as_array().unwrap();
        assert!(variables.contains(&from_secret) && variables.contains(&json!({"name": "NO_PROXY", "value": ".svc"})));
    }
}
