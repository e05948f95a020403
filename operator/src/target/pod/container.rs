//! Finding the container of a pod that runs PostgreSQL, and reading its address and its user.

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod, PodSpec, SELinuxOptions};
use kube::ResourceExt;

use super::variables::ContainerVariables;
use crate::reporting::problem::Problem;
use crate::target::layout::DEFAULT_PORT;

/// The names that PostgreSQL's container, and its port, usually have.
const USUAL_NAMES: [&str; 4] = ["postgres", "postgresql", "database", "pg"];

/// The container that runs PostgreSQL, with the pod around it.
pub struct PostgresContainer<'a> {
    pub pod: &'a Pod,
    pub pod_spec: &'a PodSpec,
    pub container: &'a Container,
}

/// Whom a container runs as, as far as its pod says.
pub struct ContainerUser {
    pub uid: Option<i64>,
    pub gid: Option<i64>,
    pub se_linux: Option<SELinuxOptions>,
}

impl<'a> PostgresContainer<'a> {
    /// Takes the container of that name, or guesses if the policy names none.
    pub fn find(pod: &'a Pod, pod_spec: &'a PodSpec, name: Option<&str>) -> Result<Self, Problem> {
        let containers = &pod_spec.containers;
        let found = match name {
            Some(name) => containers.iter().find(|container| container.name == name),
            None => guess_container(containers),
        };
        let Some(container) = found else {
            let names: Vec<_> = containers.iter().map(|container| container.name.as_str()).collect();
            let cause = format!("cannot tell which container of pod {} runs PostgreSQL", pod.name_any());
            let hint = format!("set source.container to one of: {}", names.join(", "));
            return Err(Problem::stalled("ContainerNotFound", cause, &hint));
        };
        Ok(Self { pod, pod_spec, container })
    }

    pub fn variables(&self) -> ContainerVariables<'a> {
        ContainerVariables::new(self.pod, self.container)
    }

    /// Gives the pod's IP address, unless the container is not ready or the pod is being deleted.
    pub fn ready_address(&self) -> Option<String> {
        let is_ready = self.status().is_some_and(|status| status.ready);
        let is_being_deleted = self.pod.metadata.deletion_timestamp.is_some();
        if !is_ready || is_being_deleted {
            return None;
        }
        self.pod.status.as_ref()?.pod_ip.clone()
    }

    /// Goes by `PGPORT`, then by a port with one of the usual names, and else gives 5432.
    pub fn port(&self) -> i32 {
        let from_variable = self.variables().value("PGPORT").and_then(|text| text.parse().ok());
        let mut ports = self.container.ports.iter().flatten();
        let named = ports.find(|port| port.name.as_deref().is_some_and(is_usual_name));
        from_variable.or(named.map(|port| port.container_port)).unwrap_or(DEFAULT_PORT)
    }

    /// The container's security context outranks the pod's, as it does for the kubelet.
    pub fn user(&self) -> ContainerUser {
        let of_container = self.container.security_context.clone().unwrap_or_default();
        let of_pod = self.pod_spec.security_context.clone().unwrap_or_default();
        let declared_uid = of_container.run_as_user.or(of_pod.run_as_user);
        // Where no UID is declared, the image chose one. The kubelet may report it. Failing that, a pod that must not
        // run as root usually has an fsGroup of the same number.
        let must_not_be_root = of_container.run_as_non_root.or(of_pod.run_as_non_root) == Some(true);
        let implied_uid = if must_not_be_root { of_pod.fs_group } else { None };
        ContainerUser {
            uid: declared_uid.or(self.uid_reported_by_kubelet()).or(implied_uid),
            gid: of_container.run_as_group.or(of_pod.run_as_group).or(of_pod.fs_group),
            se_linux: of_container.se_linux_options.or(of_pod.se_linux_options),
        }
    }

    fn uid_reported_by_kubelet(&self) -> Option<i64> {
        let user = self.status()?.user.as_ref()?;
        Some(user.linux.as_ref()?.uid)
    }

    fn status(&self) -> Option<&'a ContainerStatus> {
        let statuses = self.pod.status.as_ref()?.container_statuses.as_ref()?;
        statuses.iter().find(|status| status.name == self.container.name)
    }
}

/// Takes the only container, or else the first with a usual name, with PostgreSQL's port, or with `PGDATA`.
fn guess_container(containers: &[Container]) -> Option<&Container> {
    if let [only] = containers {
        return Some(only);
    }
    let by_name = containers.iter().find(|container| is_usual_name(&container.name));
    let by_port = containers.iter().find(|container| declares_default_port(container));
    let by_variable = containers.iter().find(|container| sets_pgdata(container));
    by_name.or(by_port).or(by_variable)
}

fn is_usual_name(name: &str) -> bool {
    USUAL_NAMES.contains(&name)
}

fn declares_default_port(container: &Container) -> bool {
    container.ports.iter().flatten().any(|port| port.container_port == DEFAULT_PORT)
}

fn sets_pgdata(container: &Container) -> bool {
    container.env.iter().flatten().any(|variable| variable.name == "PGDATA")
}
