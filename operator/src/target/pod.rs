//! Reading a database's layout from its pod.

use std::path::Path;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, Volume, VolumeMount};
use kube::ResourceExt;
use tiptoe_crds::source::Source;

use super::layout::{DEFAULT_PORT, Layout, Mount, claim_volume, host_volume};
use crate::reporting::problem::Problem;
use crate::settings::config::Config;
use crate::settings::host_path;

const USUAL_NAMES: [&str; 4] = ["postgres", "postgresql", "database", "pg"];

pub fn layout(pod: &Pod, source: &Source, config: &Config) -> Result<Layout, Problem> {
    let spec = pod.spec.clone().unwrap_or_default();
    let container = database_container(pod, &spec, source)?;
    let database = Database { pod, spec: &spec, container };
    let mounts = database.mounts(source, config)?;
    let (outer, inner) =
        (spec.security_context.clone().unwrap_or_default(), container.security_context.clone().unwrap_or_default());
    // The image chose the user: the kubelet may say whom, and else a pod that is not root's usually has a group to match.
    let statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let observed_uid =
        statuses.filter(|it| it.name == container.name).find_map(|it| Some(it.user.as_ref()?.linux.as_ref()?.uid));
    let implied_uid = outer.fs_group.filter(|_| inner.run_as_non_root.or(outer.run_as_non_root) == Some(true));
    let paths = container.volume_mounts.iter().flatten().map(|mount| mount.mount_path.clone());
    let unmounted = paths.filter(|path| mounts.iter().all(|mount| mount.path != Path::new(path))).collect();
    Ok(Layout {
        mounts,
        unmounted,
        data_directory: source.data_directory.clone(),
        host: database.address()?,
        port: database.port(),
        host_network: false,
        tolerations: spec.tolerations.clone().unwrap_or_default(),
        pod_uid: pod.uid(),
        image: container.image.clone(),
        image_pull_policy: container.image_pull_policy.clone(),
        image_pull_secrets: spec.image_pull_secrets.iter().flatten().map(|secret| secret.name.clone()).collect(),
        run_as_user: source.owner.or(inner.run_as_user).or(outer.run_as_user).or(observed_uid).or(implied_uid),
        run_as_group: inner.run_as_group.or(outer.run_as_group).or(outer.fs_group),
        se_linux: inner.se_linux_options.or(outer.se_linux_options),
    })
}

fn database_container<'a>(pod: &Pod, spec: &'a PodSpec, source: &Source) -> Result<&'a Container, Problem> {
    let find = |test: &dyn Fn(&Container) -> bool| spec.containers.iter().find(|container| test(container));
    let found = match &source.container {
        Some(name) => find(&|container| container.name == *name),
        None => find(&|container| spec.containers.len() == 1 || USUAL_NAMES.contains(&container.name.as_str()))
            .or_else(|| {
                find(&|container| container.ports.iter().flatten().any(|port| port.container_port == DEFAULT_PORT))
            })
            .or_else(|| find(&|container| container.env.iter().flatten().any(|variable| variable.name == "PGDATA"))),
    };
    found.ok_or_else(|| {
        let names: Vec<_> = spec.containers.iter().map(|container| container.name.as_str()).collect();
        let cause = format!("cannot tell which container of pod {} runs PostgreSQL", pod.name_any());
        Problem::stalled("ContainerNotFound", cause, &format!("set source.container to one of: {}", names.join(", ")))
    })
}

struct Database<'a> {
    pod: &'a Pod,
    spec: &'a PodSpec,
    container: &'a Container,
}

impl Database<'_> {
    /// Replaces `$(NAME)` as the kubelet does, from the container's first `count` variables.
    fn expand(&self, text: &str, count: usize) -> Option<String> {
        let Some((before, rest)) = text.split_once("$(") else { return Some(text.to_owned()) };
        let (name, after) = rest.split_once(')')?;
        let expanded = format!("{before}{}{}", self.variable(name, count)?, self.expand(after, count)?);
        (expanded.len() <= 4096).then_some(expanded)
    }

    /// `None` also where the value lies in a Secret or ConfigMap.
    fn variable(&self, name: &str, count: usize) -> Option<String> {
        let variables = self.container.env.iter().flatten().take(count).enumerate();
        let (position, variable) = variables.filter(|(_, variable)| variable.name == name).last()?;
        match variable
            .value_from
            .as_ref()
            .and_then(|from| from.field_ref.as_ref())
            .map(|field| field.field_path.as_str())
        {
            Some("metadata.name") => self.pod.metadata.name.clone(),
            Some("metadata.namespace") => self.pod.namespace(),
            _ => self.expand(variable.value.as_deref()?, position),
        }
    }

    fn port(&self) -> i32 {
        let ports = self.container.ports.iter().flatten();
        let mut named = ports.filter(|port| port.name.as_deref().is_some_and(|name| USUAL_NAMES.contains(&name)));
        let from_variable = self.variable("PGPORT", usize::MAX).and_then(|port| port.parse().ok());
        from_variable.or(named.next().map(|port| port.container_port)).unwrap_or(DEFAULT_PORT)
    }

    fn address(&self) -> Result<String, Problem> {
        let status = self.pod.status.clone().unwrap_or_default();
        let is_ready = status.container_statuses.iter().flatten().any(|c| c.name == self.container.name && c.ready);
        status
            .pod_ip
            .filter(|_| is_ready && self.pod.metadata.deletion_timestamp.is_none())
            .ok_or_else(|| not_ready(self.pod))
    }

    /// Every volume that can be shared, since WAL and tablespaces may lie on any of them.
    fn mounts(&self, source: &Source, config: &Config) -> Result<Vec<Mount>, Problem> {
        let all: Vec<_> = self.container.volume_mounts.iter().flatten().map(|m| (m, self.mount(m, config))).collect();
        let usable: Vec<Mount> = all.iter().filter_map(|(_, mount)| mount.clone().ok()).collect();
        let data_directory = source.data_directory.clone().or_else(|| self.variable("PGDATA", usize::MAX));
        let holders = all
            .iter()
            .filter(|(m, _)| data_directory.as_ref().is_some_and(|d| Path::new(d).starts_with(&m.mount_path)));
        if let Some((_, Err(problem))) = holders.max_by_key(|(mount, _)| mount.mount_path.len()) {
            return Err(problem.clone());
        }
        if !usable.is_empty() {
            return Ok(usable);
        }
        let forbidden = all.into_iter().filter_map(|(_, mount)| mount.err()).find(|p| p.reason == "ForbiddenHostPath");
        Err(forbidden.unwrap_or_else(|| self.unshareable("it mounts no PVC or host path")))
    }

    fn mount(&self, mount: &VolumeMount, config: &Config) -> Result<Mount, Problem> {
        let refuse = |what: &str| self.unshareable(&format!("volume {} {what}", mount.name));
        let volume = match self.spec.volumes.iter().flatten().find(|volume| volume.name == mount.name) {
            Some(Volume { persistent_volume_claim: Some(source), .. }) => claim_volume(source.claim_name.clone()),
            Some(Volume { ephemeral: Some(_), .. }) => claim_volume(format!("{}-{}", self.pod.name_any(), mount.name)),
            Some(Volume { host_path: Some(source), .. }) => {
                host_path::allowed_prefix(&source.path, config).map(|_| host_volume(&source.path))?
            }
            _ => return Err(refuse("is neither a PVC nor a host path")),
        };
        let sub_path = match &mount.sub_path_expr {
            Some(text) => {
                Some(self.expand(text, usize::MAX).ok_or_else(|| refuse("has a subPathExpr that cannot be read"))?)
            }
            None => mount.sub_path.clone(),
        };
        let path =
            host_path::clean(&mount.mount_path).ok_or_else(|| refuse("is not mounted at a plain absolute path"))?;
        Ok(Mount { volume, path, sub_path })
    }

    fn unshareable(&self, why: &str) -> Problem {
        let cause =
            format!("cannot reach the data of container {} in pod {}: {why}", self.container.name, self.pod.name_any());
        Problem::stalled(
            "UnsupportedVolume",
            cause,
            "keep the data on a PVC or host path, or correct source.podSelector",
        )
    }
}

pub fn not_ready(pod: &Pod) -> Problem {
    Problem::transient(
        "SourceNotReady",
        format!("pod {} is not ready", pod.name_any()),
        "see `kubectl describe pod` if it stays so",
    )
}
