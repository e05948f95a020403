//! The Job of one attempt at running a Clone, and the Service that leads to it.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerPort, Probe, Service, ServicePort, ServiceSpec, TCPSocketAction};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use tiptoe_api::invocation::ServeInvocation;
use tiptoe_crds::clone::DatabaseClone;
use tiptoe_crds::policy::BackupPolicy;

use super::job::SingleAttemptJob;
use super::labels::{self, Component};
use super::opened::{MomentChoice, OpenedPod};
use super::pod::environment::Environment;
use super::pod::volumes;
use super::restore::parse_recovery_target;
use super::server::CopyServer;
use crate::cluster::names::{self, RUN_LABEL};
use crate::reporting::problem::Problem;
use crate::settings::config::OperatorConfig;
use crate::settings::fields;
use crate::target::Target;
use crate::target::layout::DEFAULT_PORT;

/// The operator ends the Job when the Clone expires. This is the longest that a `ttl` can be raised to.
const JOB_DEADLINE: SignedDuration = SignedDuration::from_hours(8760);

/// All that the Job of one attempt is built from.
pub struct CloneJob<'a> {
    pub clone: &'a DatabaseClone,
    pub policy: Option<&'a BackupPolicy>,
    /// The policy's live database, whose image and user the Clone takes.
    pub database: Option<&'a Target>,
    /// Whether the namespace's Pod Security level admits a privileged container.
    pub allows_privileged: bool,
    pub config: &'a OperatorConfig,
}

impl CloneJob<'_> {
    /// Fails if there is no image, or if a field cannot be used.
    pub fn build(&self, name: String) -> Result<Job, Problem> {
        let spec = &self.clone.spec;
        let server = CopyServer::like(self.database, spec.image.as_ref(), self.config)?;
        let mut pod = self.opened_pod(&server)?.into_spec();
        // The server opens its port only once the SQL has run.
        let port = TCPSocketAction { port: IntOrString::Int(DEFAULT_PORT), host: None };
        pod.containers[0].readiness_probe =
            Some(Probe { tcp_socket: Some(port), period_seconds: Some(2), ..Probe::default() });
        pod.containers[0].ports =
            Some(vec![ContainerPort { container_port: DEFAULT_PORT, ..ContainerPort::default() }]);

        let mut user_labels = self.policy.map(|policy| policy.spec.pod_labels.clone()).unwrap_or_default();
        user_labels.extend(spec.pod_labels.clone());
        let job = SingleAttemptJob {
            name,
            component: Component::Clone,
            pod,
            user_labels: &user_labels,
            extra_annotations: &server.annotations(),
            timeout: JOB_DEADLINE,
        };
        Ok(job.owned_by(self.clone))
    }

    fn opened_pod<'a>(&'a self, server: &'a CopyServer) -> Result<OpenedPod<'a>, Problem> {
        let spec = &self.clone.spec;
        let storage = spec.storage.as_ref().or(self.policy.map(|policy| &policy.spec.storage));
        let forbids_privileged = |wish: Option<bool>| wish == Some(false);
        let is_unprivileged_by_choice = forbids_privileged(spec.privileged)
            || self.policy.is_some_and(|policy| forbids_privileged(policy.spec.privileged));
        let scratch_bytes = fields::parse_bytes("scratchSize", spec.scratch_size.as_ref())?;
        let mut environment = Environment::default();
        environment.set_if_given(ServeInvocation::SQL_VARIABLE, spec.sql.as_ref());
        Ok(OpenedPod {
            config: self.config,
            storage: storage
                .ok_or_else(|| Problem::invalid_spec("it names no repository", "set policyRef or storage"))?,
            service_account: service_account(self.clone, self.policy),
            moment: MomentChoice {
                backup_id: spec.backup_id.clone(),
                cluster: spec.system_id.clone(),
                timeline: spec.timeline.clone(),
                recovery_target: spec
                    .target
                    .as_ref()
                    .map(|target| parse_recovery_target(target, self.clone))
                    .transpose()?,
            },
            may_be_privileged: self.allows_privileged && !is_unprivileged_by_choice,
            scratch: volumes::scratch_mount(scratch_bytes, spec.storage_class_name.as_ref()),
            server,
            server_memory_bytes: fields::parse_bytes("memoryLimit", spec.memory_limit.as_ref())?,
            serve: ServeInvocation {
                port: Some(DEFAULT_PORT as u16),
                writable: spec.writable,
                database: spec.database.clone(),
                ..ServeInvocation::default()
            },
            environment,
        })
    }
}

/// Gives the service account that the Clone names, or else the one that its policy does.
pub fn service_account<'a>(clone: &'a DatabaseClone, policy: Option<&'a BackupPolicy>) -> Option<&'a String> {
    let inherited = policy.and_then(|policy| policy.spec.service_account_name.as_ref());
    clone.spec.service_account_name.as_ref().or(inherited)
}

/// The Service has the Clone's own name, and leads to its pods alone.
pub fn service(clone: &DatabaseClone) -> Service {
    let mut metadata = names::child_meta(clone, clone.name_any());
    metadata.labels = Some(labels::own_labels(Component::Clone, clone));
    let spec = ServiceSpec {
        selector: Some(BTreeMap::from([(RUN_LABEL.to_owned(), clone.uid().unwrap_or_default())])),
        ports: Some(vec![ServicePort { name: Some("postgres".into()), port: DEFAULT_PORT, ..ServicePort::default() }]),
        ..ServiceSpec::default()
    };
    Service { metadata, spec: Some(spec), status: None }
}
