//! The Job around the pod of one attempt at a backup, a restore or a drill.

use jiff::SignedDuration;
use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{PodSpec, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;

use super::labels::{self, Component};
use super::pod::options::with_options;
use crate::cluster::names;
use crate::settings::pod_options::PodOptions;

/// A Job that runs one pod once.
pub struct SingleAttemptJob<'a> {
    pub name: String,
    pub component: Component,
    pub pod: PodSpec,
    pub options: &'a PodOptions,
    /// Annotations for the pod, beyond those that every Job's pod has.
    pub extra_annotations: &'a [(&'a str, &'a str)],
    pub timeout: SignedDuration,
}

impl SingleAttemptJob<'_> {
    /// Builds the Job in its owner's namespace.
    pub fn owned_by(self, owner: &impl Resource<DynamicType = ()>) -> Job {
        let pod_metadata = ObjectMeta {
            labels: Some(labels::pod_labels(self.component, owner, self.options)),
            annotations: Some(labels::pod_annotations(self.component, self.options, self.extra_annotations)),
            ..ObjectMeta::default()
        };
        let spec = JobSpec {
            // The operator retries by itself, since the database may have moved.
            backoff_limit: Some(0),
            active_deadline_seconds: Some(self.timeout.as_secs().max(1)),
            template: PodTemplateSpec {
                metadata: Some(pod_metadata),
                spec: Some(with_options(self.pod, self.options)),
            },
            ..JobSpec::default()
        };
        let mut metadata = names::child_meta(owner, self.name);
        metadata.labels = Some(labels::own_labels(self.component, owner));
        Job { metadata, spec: Some(spec), status: None }
    }
}
