//! The Job of one *drill*, which proves that a cluster's latest backup can be used.
//!
//! An init container runs `tiptoe restore` into a scratch volume. Then the main container, which has the database's own
//! image, runs `drill.sh` to start and check the result. That container runs what the backup holds, so it gets the
//! scratch volume, and no key or Secret.

mod volumes;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Container, LocalObjectReference, PodSpec, VolumeMount};
use tiptoe_api::invocation::RestoreInvocation;
use tiptoe_api::size::GIB;
use tiptoe_crds::drill::Drill;
use tiptoe_crds::policy::BackupPolicy;

use self::volumes::{PASSWD_ANNOTATION, SCRATCH_DIRECTORY};
use super::access::repository;
use super::job::SingleAttemptJob;
use super::labels::Component;
use super::pod::builder::{SidecarPodBuilder, secret_references};
use super::pod::container::{MAIN_CONTAINER, base_container, output_options};
use super::pod::environment::Environment;
use super::pod::identity::{ContainerIdentity, UnixUser, open_volumes_to_group};
use super::pod::{expansion, scheduling};
use super::restore::RESTORE_MEMORY_BYTES;
use crate::reporting::problem::Problem;
use crate::settings::config::OperatorConfig;
use crate::settings::fields;
use crate::target::Target;
use crate::target::layout::DatabaseLayout;

/// The name of the init container, whose termination message holds the restore's result.
pub const RESTORE_CONTAINER: &str = "restore";
const SCRIPT: &str = include_str!("drill.sh");
const DEFAULT_SERVER_MEMORY_BYTES: u64 = 2 * GIB;
/// Without this annotation, EKS would give the service account's role to the restored server too.
const NO_ROLE_FOR_SERVER: (&str, &str) = ("eks.amazonaws.com/skip-containers", MAIN_CONTAINER);

/// All that the Job of one drill is built from.
pub struct DrillJob<'a> {
    pub policy: &'a BackupPolicy,
    pub drill: &'a Drill,
    /// The system identifier of the cluster to restore.
    pub system_id: &'a str,
    /// The live database whose image and user the drill takes, and whose node it avoids.
    pub database: &'a Target,
    pub config: &'a OperatorConfig,
}

impl DrillJob<'_> {
    /// Fails if the live database has a problem or no image, or if a field of the drill cannot be used.
    pub fn build(&self, name: String) -> Result<Job, Problem> {
        let layout = self.database.layout.as_ref().map_err(Problem::clone)?;
        let passwd_line = volumes::passwd_line(UnixUser::of_database(layout));
        let job = SingleAttemptJob {
            name,
            component: Component::Drill,
            pod: self.pod_spec(layout)?,
            user_labels: &self.policy.spec.pod_labels,
            extra_annotations: &[(PASSWD_ANNOTATION, &passwd_line), NO_ROLE_FOR_SERVER],
            timeout: fields::parse_timeout("drill.timeout", self.drill.timeout.as_deref())?,
        };
        Ok(job.owned_by(self.policy))
    }

    fn pod_spec(&self, layout: &DatabaseLayout) -> Result<PodSpec, Problem> {
        let server_image = self.server_image(layout)?;
        let user = UnixUser::of_database(layout);
        let mut pod = SidecarPodBuilder::new(self.config, self.policy.spec.service_account_name.as_ref());
        let scratch = pod.mount(volumes::scratch_mount(self.drill)?);
        repository::grant(&mut pod, &self.policy.spec.storage);

        let mut restore =
            pod.sidecar_container(&self.invocation(), ContainerIdentity::User(user), RESTORE_MEMORY_BYTES);
        restore.name = RESTORE_CONTAINER.to_owned();
        let mut spec = pod.into_spec(self.server_container(server_image, layout, scratch)?);
        spec.init_containers = Some(vec![restore]);
        spec.volumes.get_or_insert_default().push(volumes::passwd_volume());
        spec.priority_class_name = self.config.priority_class.clone();
        spec.image_pull_secrets = Some(self.image_pull_secrets(layout));
        // The scratch volume is the drill's own, so nobody is hurt when the kubelet changes its group.
        spec.security_context = Some(open_volumes_to_group(user.gid));
        if let Some(placement) = &self.database.placement {
            // The live database needs its node's cache and disk for itself.
            scheduling::avoid_node(&mut spec, &placement.node);
        }
        Ok(spec)
    }

    pub(super) fn invocation(&self) -> RestoreInvocation {
        RestoreInvocation {
            target_directory: format!("{SCRATCH_DIRECTORY}/data"),
            tablespaces_under: Some(format!("{SCRATCH_DIRECTORY}/tablespaces")),
            cluster: Some(self.system_id.to_owned()),
            repository: repository::options(&self.policy.spec.storage),
            output: output_options(),
            ..RestoreInvocation::default()
        }
    }

    /// Gives the database's own image, or the administrator's for a database that does not run in a pod.
    fn server_image(&self, layout: &DatabaseLayout) -> Result<String, Problem> {
        let Some(image) = layout.image.as_ref().or(self.config.drill_image.as_ref()) else {
            let cause = "a database on a node has no image to start it with";
            return Err(Problem::stalled("NoImage", cause, "set the chart's drillImage"));
        };
        Ok(image.clone())
    }

    /// Gives the container that starts PostgreSQL on the restored files and checks them.
    fn server_container(
        &self,
        image: String,
        layout: &DatabaseLayout,
        scratch: VolumeMount,
    ) -> Result<Container, Problem> {
        let memory_limit_bytes = fields::parse_bytes("drill.memoryLimit", self.drill.memory_limit.as_ref())?;
        let identity = ContainerIdentity::User(UnixUser::of_database(layout));
        let mut environment = Environment::default();
        environment.set("SCRATCH", SCRATCH_DIRECTORY);
        environment.set_if_given("DRILL_SQL", self.drill.sql.as_ref());
        environment.set_if_given("DRILL_DATABASE", self.drill.database.as_ref());
        Ok(Container {
            image: Some(image),
            image_pull_policy: layout.image_pull_policy.clone(),
            command: Some(vec!["sh".into(), "-c".into(), expansion::escape(SCRIPT)]),
            env: Some(environment.to_vec()),
            volume_mounts: Some(vec![scratch, volumes::passwd_mount()]),
            ..base_container(identity, memory_limit_bytes.unwrap_or(DEFAULT_SERVER_MEMORY_BYTES))
        })
    }

    /// The pod pulls two images, so it needs the database's Secrets as well as the sidecar's.
    fn image_pull_secrets(&self, layout: &DatabaseLayout) -> Vec<LocalObjectReference> {
        let of_sidecar = &self.config.image_pull_secrets;
        let mut names = layout.image_pull_secrets.clone();
        names.retain(|name| !of_sidecar.contains(name));
        names.extend_from_slice(of_sidecar);
        secret_references(&names)
    }
}
