//! Which of a database container's volumes the sidecar's pod can mount too.
//!
//! A volume is *shareable* if it is a PersistentVolumeClaim, or a host path under a prefix that the administrator
//! allows. All such volumes are taken, since WAL and tablespaces may lie on any of them.

use std::path::Path;

use k8s_openapi::api::core::v1::{Volume, VolumeMount};
use kube::ResourceExt;
use tiptoe_crds::source::Source;

use super::container::PostgresContainer;
use crate::reporting::problem::Problem;
use crate::settings::host_path::{self, HostPathRules};
use crate::target::layout::{DatabaseMount, ExtensionVolume, host_volume, read_only_claim_volume};

/// Why one of the container's mounts cannot be shared.
enum Unshareable {
    ForbiddenHostPath(Problem),
    /// The text says what is wrong, in words that follow the volume's name.
    Unsupported(&'static str),
}

/// Lists the shareable volumes. It fails if there is none, or if the data directory is known to lie on another.
pub fn find_shareable(
    postgres: &PostgresContainer,
    source: &Source,
    rules: HostPathRules,
) -> Result<Vec<DatabaseMount>, Problem> {
    if let Some(mount) = mount_of_data_directory(postgres, source) {
        match share(postgres, mount, rules) {
            Ok(_) => {}
            Err(Unshareable::ForbiddenHostPath(problem)) => return Err(problem),
            Err(Unshareable::Unsupported(flaw)) => {
                return Err(data_out_of_reach(postgres, &format!("volume {} {flaw}", mount.name)));
            }
        }
    }

    let mut shareable = Vec::new();
    let mut first_forbidden = None;
    for mount in volume_mounts(postgres) {
        match share(postgres, mount, rules) {
            Ok(shared) => shareable.push(shared),
            Err(Unshareable::ForbiddenHostPath(problem)) => first_forbidden = first_forbidden.or(Some(problem)),
            Err(Unshareable::Unsupported(_)) => {}
        }
    }
    if shareable.is_empty() {
        return Err(first_forbidden.unwrap_or_else(|| data_out_of_reach(postgres, "it mounts no PVC or host path")));
    }
    Ok(shareable)
}

/// Lists the paths at which the container mounts something that is not among `shared`.
pub fn paths_left_out(postgres: &PostgresContainer, shared: &[DatabaseMount]) -> Vec<String> {
    let is_shared = |path: &str| shared.iter().any(|mount| mount.path == Path::new(path));
    let paths = volume_mounts(postgres).iter().map(|mount| &mount.mount_path);
    paths.filter(|path| !is_shared(path)).cloned().collect()
}

/// Lists the image volumes that the container mounts at a plain path.
pub fn find_extensions(postgres: &PostgresContainer) -> Vec<ExtensionVolume> {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "/_.-".contains(character);
    let plain_mounts = volume_mounts(postgres).iter().filter(|mount| mount.mount_path.chars().all(is_plain));
    let to_extension = |mount: &VolumeMount| {
        let volume = postgres.pod_spec.volumes.iter().flatten().find(|volume| volume.name == mount.name)?;
        Some(ExtensionVolume {
            image: volume.image.clone()?,
            path: mount.mount_path.clone(),
            sub_path: mount.sub_path.clone(),
        })
    };
    plain_mounts.filter_map(to_extension).collect()
}

fn volume_mounts<'a>(postgres: &PostgresContainer<'a>) -> &'a [VolumeMount] {
    postgres.container.volume_mounts.as_deref().unwrap_or_default()
}

/// Finds the innermost mount that holds the data directory, if the policy or `PGDATA` says where that is.
fn mount_of_data_directory<'a>(postgres: &PostgresContainer<'a>, source: &Source) -> Option<&'a VolumeMount> {
    let data_directory = source.data_directory.clone().or_else(|| postgres.variables().value("PGDATA"))?;
    let data_directory = Path::new(&data_directory);
    let enclosing = volume_mounts(postgres).iter().filter(|mount| data_directory.starts_with(&mount.mount_path));
    enclosing.max_by_key(|mount| mount.mount_path.len())
}

/// Describes one of the container's mounts so that another pod can make the same.
fn share(
    postgres: &PostgresContainer,
    mount: &VolumeMount,
    rules: HostPathRules,
) -> Result<DatabaseMount, Unshareable> {
    let volume = share_volume(postgres, &mount.name, rules)?;
    let mut sub_path = mount.sub_path.clone();
    if let Some(expression) = &mount.sub_path_expr {
        let Some(expanded) = postgres.variables().expand(expression) else {
            return Err(Unshareable::Unsupported("has a subPathExpr that cannot be read"));
        };
        sub_path = Some(expanded);
    }
    let Some(path) = host_path::normalize_absolute(&mount.mount_path) else {
        return Err(Unshareable::Unsupported("is not mounted at a plain absolute path"));
    };
    Ok(DatabaseMount { volume, path, sub_path })
}

fn share_volume(postgres: &PostgresContainer, name: &str, rules: HostPathRules) -> Result<Volume, Unshareable> {
    let mut volumes = postgres.pod_spec.volumes.iter().flatten();
    match volumes.find(|volume| volume.name == name) {
        Some(Volume { persistent_volume_claim: Some(claim), .. }) => {
            Ok(read_only_claim_volume(claim.claim_name.clone()))
        }
        // Kubernetes names an ephemeral volume's claim after the pod and the volume.
        Some(Volume { ephemeral: Some(_), .. }) => {
            Ok(read_only_claim_volume(format!("{}-{name}", postgres.pod.name_any())))
        }
        Some(Volume { host_path: Some(on_host), .. }) => {
            rules.allowed_prefix(&on_host.path).map_err(Unshareable::ForbiddenHostPath)?;
            Ok(host_volume(&on_host.path))
        }
        _ => Err(Unshareable::Unsupported("is neither a PVC nor a host path")),
    }
}

fn data_out_of_reach(postgres: &PostgresContainer, why: &str) -> Problem {
    let container_name = &postgres.container.name;
    let pod_name = postgres.pod.name_any();
    let cause = format!("cannot reach the data of container {container_name} in pod {pod_name}: {why}");
    Problem::stalled("UnsupportedVolume", cause, "keep the data on a PVC or host path, or correct source.podSelector")
}
