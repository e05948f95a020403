//! The container that runs PostgreSQL on a backup, for a drill or a Clone.
//!
//! It runs the tenant's image on what the backup holds. So it has no privilege, no key, no Secret and no role.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use tiptoe_api::size::GIB;

use super::pod::builder::secret_references;
use super::pod::container::{MAIN_CONTAINER, base_container};
use super::pod::identity::{ContainerIdentity, UnixUser, open_volumes_to_group};
use super::pod::{scheduling, volumes};
use crate::reporting::problem::Problem;
use crate::reporting::reason::StatusReason;
use crate::settings::config::OperatorConfig;
use crate::target::Target;
use crate::target::layout::DatabaseLayout;

const DEFAULT_MEMORY_BYTES: u64 = 2 * GIB;
/// Without this annotation, EKS would give the service account's role to the server too.
const NO_ROLE_FOR_SERVER: (&str, &str) = ("eks.amazonaws.com/skip-containers", MAIN_CONTAINER);

pub struct CopyServer {
    image: String,
    image_pull_policy: Option<String>,
    image_pull_secrets: Vec<String>,
    pub user: UnixUser,
    passwd_line: String,
    /// The live database's node, which needs its cache and its disk for itself.
    node_to_avoid: Option<String>,
}

impl CopyServer {
    /// Takes after the live database, or with `None` after nothing. `image` outranks the database's own.
    pub fn like(database: Option<&Target>, image: Option<&String>, config: &OperatorConfig) -> Result<Self, Problem> {
        let unknown =
            DatabaseLayout { image_pull_policy: Some(config.image_pull_policy.clone()), ..DatabaseLayout::default() };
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
            passwd_line: volumes::passwd_line(user),
            node_to_avoid: database.and_then(|database| Some(database.placement.as_ref()?.node.clone())),
        })
    }

    /// Gives the pod's main container, which still lacks its command, its variables and all mounts but one.
    pub fn container(&self, memory_limit_bytes: Option<u64>) -> Container {
        Container {
            image: Some(self.image.clone()),
            image_pull_policy: self.image_pull_policy.clone(),
            volume_mounts: Some(vec![volumes::passwd_mount()]),
            ..base_container(ContainerIdentity::User(self.user), memory_limit_bytes.unwrap_or(DEFAULT_MEMORY_BYTES))
        }
    }

    /// Adds what that container needs of its pod.
    pub fn complete(&self, pod: &mut PodSpec) {
        pod.volumes.get_or_insert_default().push(volumes::passwd_volume());
        pod.image_pull_secrets = Some(secret_references(&self.image_pull_secrets));
        // The scratch volume is the pod's own, so nobody is hurt when the kubelet changes its group.
        pod.security_context = Some(open_volumes_to_group(self.user.gid));
        if let Some(node) = &self.node_to_avoid {
            scheduling::avoid_node(pod, node);
        }
    }

    /// And these are the annotations that it needs there.
    pub fn annotations(&self) -> [(&str, &str); 2] {
        [(volumes::PASSWD_ANNOTATION, &self.passwd_line), NO_ROLE_FOR_SERVER]
    }
}
