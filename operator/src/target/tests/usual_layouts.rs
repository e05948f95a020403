//! Checks each policy in `examples/databases/` against a pod as that image or database operator makes it.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tiptoe_crds::policy::BackupPolicy;

use crate::target::layout::DatabaseLayout;
use crate::target::{resolve, selects};
use crate::testing::{config, observed, patched};

/// One file of `layouts/`: a pod, and what must be found in it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LayoutFixture {
    /// The name of the file in `examples/databases/` whose policy must match the pod.
    example: String,
    pod: Value,
    container: String,
    port: i32,
    uid: i64,
    data_directory: PathBuf,
    /// Where WAL and tablespaces lie.
    other_paths: Vec<PathBuf>,
}

impl LayoutFixture {
    fn read(name: &str) -> Self {
        serde_json::from_str(&read_in_crate(&format!("src/target/tests/layouts/{name}.json"))).unwrap()
    }

    /// The policy is the example's first YAML document.
    fn example_policy(&self) -> BackupPolicy {
        let documents = read_in_crate(&format!("../examples/databases/{}", self.example));
        serde_saphyr::from_str(documents.split("\n---").next().unwrap()).unwrap()
    }

    fn running_pod(&self) -> Pod {
        let ready = json!({"name": self.container, "ready": true, "image": "", "imageID": "", "restartCount": 0});
        let status = json!({"podIP": "10.0.0.5", "containerStatuses": [ready]});
        patched(self.pod.clone(), json!({"spec": {"nodeName": "n1"}, "status": status}))
    }
}

fn read_in_crate(path: &str) -> String {
    std::fs::read_to_string(path).unwrap()
}

fn can_read(layout: &DatabaseLayout, path: &Path) -> bool {
    let is_on_shared_volume = layout.mounts.iter().any(|mount| path.starts_with(&mount.path));
    let is_on_other_volume = layout.unmounted.iter().any(|unmounted| path.starts_with(unmounted));
    is_on_shared_volume && !is_on_other_volume
}

#[test]
fn the_usual_pod_layouts_are_found_by_their_examples_with_no_override() {
    for name in ["official-17", "official-18", "bitnami", "cloudnative-pg", "zalando", "crunchy"] {
        let fixture = LayoutFixture::read(name);
        let policy = fixture.example_policy();
        let pod = fixture.running_pod();
        assert!(selects(&policy.spec.source.pod_selector, pod.labels()), "{name}");

        let mut targets = resolve(&policy, &observed(vec![pod]), &config(&[])).unwrap();
        let layout = targets.all.remove(0).layout.unwrap();
        assert_eq!(layout.port, fixture.port, "{name}");
        for path in fixture.other_paths.iter().chain([&fixture.data_directory]) {
            assert!(can_read(&layout, path), "{name}: {path:?}");
        }
        assert_eq!(layout.run_as_user.unwrap_or(999), fixture.uid, "{name}");
    }
}
