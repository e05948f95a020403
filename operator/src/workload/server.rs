//! The container that runs PostgreSQL on a backup, for a drill or a Clone.
//!
//! It runs the tenant's image on what the backup holds. So it has no privilege, no key and no role.

use k8s_openapi::api::core::v1::{Container, PodSpec, Volume, VolumeMount};
use tiptoe_api::size::GIB;

use super::pod::builder::secret_references;
use super::pod::container::base_container;
use super::pod::environment::Environment;
use super::pod::identity::{ContainerIdentity, UnixUser, open_volumes_to_group};
use super::pod::{scheduling, volumes};
use crate::reporting::problem::Problem;
use crate::reporting::reason::StatusReason;
use crate::settings::config::OperatorConfig;
use crate::target::Target;
use crate::target::layout::{DatabaseLayout, ExtensionVolume};

const DEFAULT_MEMORY_BYTES: u64 = 2 * GIB;

pub struct CopyServer {
    image: String,
    image_pull_policy: Option<String>,
    image_pull_secrets: Vec<String>,
    pub user: UnixUser,
    extensions: Vec<ExtensionVolume>,
    library_path: Option<String>,
    passwd_line: String,
    /// The live database's node, which needs its cache and its disk for itself.
    node_to_avoid: Option<String>,
}

impl CopyServer {
    /// Takes after the live database, or with `None` after nothing. `image` outranks the database's own, and
    /// `fallback_uid` counts only where the database's is not known.
    pub fn like(
        database: Option<&Target>,
        image: Option<&String>,
        fallback_uid: Option<i64>,
        config: &OperatorConfig,
    ) -> Result<Self, Problem> {
        let unknown = DatabaseLayout {
            run_as_user: fallback_uid,
            image_pull_policy: Some(config.image_pull_policy.clone()),
            ..DatabaseLayout::default()
        };
        let layout = match database.map(|database| &database.layout) {
            Some(Ok(layout)) => layout,
            Some(Err(problem)) if image.is_none() => return Err(problem.clone()),
            Some(Err(_)) | None => &unknown,
        };
        let Some(image) = image.or(layout.image.as_ref()).or(config.drill_image.as_ref()) else {
            let cause = "a database on a node has no image to start it with";
            return Err(Problem::stalled(StatusReason::NoImage, cause, "set the chart's drillImage"));
        };
        // The pod pulls two images, so it needs the database's Secrets as well as the sidecar's.
        let mut image_pull_secrets = layout.image_pull_secrets.clone();
        image_pull_secrets.retain(|name| !config.image_pull_secrets.contains(name));
        image_pull_secrets.extend_from_slice(&config.image_pull_secrets);
        let user = UnixUser::of_database(layout);
        Ok(Self {
            image: image.clone(),
            image_pull_policy: layout.image_pull_policy.clone(),
            image_pull_secrets,
            user,
            extensions: layout.extensions.clone(),
            library_path: layout.library_path.clone(),
            passwd_line: volumes::passwd_line(user),
            node_to_avoid: database.and_then(|database| Some(database.placement.as_ref()?.node.clone())),
        })
    }

    /// Gives the pod's main container, which still lacks its command and the mounts of its data.
    pub fn container(&self, memory_limit_bytes: Option<u64>, mut environment: Environment) -> Container {
        environment.set_if_given("LD_LIBRARY_PATH", self.library_path.as_ref());
        let mut mounts = vec![volumes::passwd_mount()];
        for (position, extension) in self.extensions.iter().enumerate() {
            mounts.push(VolumeMount {
                name: extension_volume_name(position),
                mount_path: extension.path.clone(),
                sub_path: extension.sub_path.clone(),
                read_only: Some(true),
                ..VolumeMount::default()
            });
        }
        Container {
            image: Some(self.image.clone()),
            image_pull_policy: self.image_pull_policy.clone(),
            volume_mounts: Some(mounts),
            env: Some(environment.to_vec()),
            ..base_container(ContainerIdentity::User(self.user), memory_limit_bytes.unwrap_or(DEFAULT_MEMORY_BYTES))
        }
    }

    /// Adds what that container needs of its pod.
    pub fn complete(&self, pod: &mut PodSpec) {
        let pod_volumes = pod.volumes.get_or_insert_default();
        pod_volumes.push(volumes::passwd_volume());
        for (position, extension) in self.extensions.iter().enumerate() {
            let image = Some(extension.image.clone());
            pod_volumes.push(Volume { name: extension_volume_name(position), image, ..Volume::default() });
        }
        pod.image_pull_secrets = Some(secret_references(&self.image_pull_secrets));
        // The scratch volume is the pod's own, so nobody is hurt when the kubelet changes its group.
        pod.security_context = Some(open_volumes_to_group(self.user.gid));
        if let Some(node) = &self.node_to_avoid {
            scheduling::avoid_node(pod, node);
        }
    }

    /// Gives the annotation that the container needs on its pod.
    pub fn annotation(&self) -> (&str, &str) {
        (volumes::PASSWD_ANNOTATION, &self.passwd_line)
    }

    /// Where the container sees each extension that the database has in an image volume.
    pub fn extension_directories(&self) -> Vec<String> {
        self.extensions.iter().map(|extension| extension.path.clone()).collect()
    }
}

fn extension_volume_name(position: usize) -> String {
    format!("extension-{position}")
}
