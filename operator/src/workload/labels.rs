//! The labels and annotations that the operator puts on its pods.

use std::collections::BTreeMap;

use kube::ResourceExt;

use crate::cluster::names::{RUN_LABEL, SHIPPER_LABEL};

// A service mesh's proxy would keep a Job from ending, and cost the node more than the sidecar does. Istio and Kuma
// read these as labels or as annotations, and Linkerd only as an annotation.
const NO_ISTIO: (&str, &str) = ("sidecar.istio.io/inject", "false");
const NO_KUMA: (&str, &str) = ("kuma.io/sidecar-injection", "disabled");
const NO_LINKERD: (&str, &str) = ("linkerd.io/inject", "disabled");

/// What a pod is for.
#[derive(Clone, Copy)]
pub enum Component {
    Backup,
    Restore,
    Drill,
    Clone,
    Shipper,
}

impl Component {
    fn name(self) -> &'static str {
        match self {
            Self::Backup => "backup",
            Self::Restore => "restore",
            Self::Drill => "drill",
            Self::Clone => "clone",
            Self::Shipper => "shipper",
        }
    }

    /// Gives the label that holds the owner's UID, by which the controllers find their pods and Jobs.
    fn owner_label(self) -> &'static str {
        match self {
            Self::Backup | Self::Restore | Self::Drill | Self::Clone => RUN_LABEL,
            Self::Shipper => SHIPPER_LABEL,
        }
    }
}

/// Gives the labels that say what an object is for and who owns it, and that keep service meshes out.
pub fn own_labels(component: Component, owner: &impl ResourceExt) -> BTreeMap<String, String> {
    to_map(&[
        ("app.kubernetes.io/managed-by", "tiptoe"),
        ("app.kubernetes.io/component", component.name()),
        (component.owner_label(), &owner.uid().unwrap_or_default()),
        NO_ISTIO,
        NO_KUMA,
    ])
}

/// Gives the user's labels with the operator's own, which win where both have the same key.
pub fn pod_labels(
    component: Component,
    owner: &impl ResourceExt,
    user_labels: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let mut labels = user_labels.clone();
    labels.extend(own_labels(component, owner));
    labels
}

/// Gives the annotations that keep service meshes out, and `more`.
pub fn pod_annotations(more: &[(&str, &str)]) -> BTreeMap<String, String> {
    let mut annotations = to_map(&[NO_ISTIO, NO_KUMA, NO_LINKERD]);
    annotations.extend(to_map(more));
    annotations
}

fn to_map(entries: &[(&str, &str)]) -> BTreeMap<String, String> {
    entries.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
}
