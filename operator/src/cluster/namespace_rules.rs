//! What a namespace allows its pods, going by its Pod Security label and by the UIDs that OpenShift has given it.

use std::ops::Range;

use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;

const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";
/// Its value is the first UID and their number, such as `1000680000/10000`.
pub const UID_RANGE_ANNOTATION: &str = "openshift.io/sa.scc.uid-range";

#[derive(Clone, Debug, Default)]
pub struct NamespaceRules {
    /// The Pod Security level that it enforces.
    pub pod_security: Option<String>,
    pub openshift_uids: Option<Range<i64>>,
}

impl NamespaceRules {
    pub fn of(namespace: &Namespace) -> Self {
        Self {
            pod_security: namespace.labels().get(POD_SECURITY_LABEL).cloned(),
            openshift_uids: namespace.annotations().get(UID_RANGE_ANNOTATION).and_then(|text| parse_uid_range(text)),
        }
    }

    /// Gives the Pod Security level, if it is one that forbids privileged pods and host paths.
    pub fn restrictive_pod_security(&self) -> Option<&str> {
        self.pod_security.as_deref().filter(|level| *level != "privileged")
    }

    pub fn forbids_root(&self) -> bool {
        self.pod_security.as_deref() == Some("restricted")
    }

    /// Gives the UID that OpenShift holds a pod to. A database that runs outside the namespace's range shows that the
    /// namespace's pods are exempt, and gives `None`.
    pub fn confined_uid(&self, database_uid: Option<i64>) -> Option<i64> {
        let range = self.openshift_uids.as_ref()?;
        Some(database_uid.unwrap_or(range.start)).filter(|uid| range.contains(uid))
    }
}

fn parse_uid_range(text: &str) -> Option<Range<i64>> {
    let (first, count) = text.split_once('/')?;
    let first: i64 = first.parse().ok()?;
    Some(first..first.checked_add(count.parse().ok()?)?)
}
