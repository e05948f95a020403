//! Giving a finished pod what its user has asked for: the service account, tolerations and resources.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use tiptoe_api::size;

use crate::settings::pod_options::PodOptions;

pub fn with_options(mut pod: PodSpec, options: &PodOptions) -> PodSpec {
    pod.service_account_name.clone_from(&options.service_account);
    if !options.tolerations.is_empty() {
        pod.tolerations.get_or_insert_default().extend_from_slice(&options.tolerations);
    }
    // A quota refuses a pod in which any one container lacks a figure.
    for container in pod.containers.iter_mut().chain(pod.init_containers.iter_mut().flatten()) {
        set_resources(container, options);
    }
    pod
}

fn set_resources(container: &mut Container, options: &PodOptions) {
    let resources = container.resources.get_or_insert_default();
    let requests = resources.requests.get_or_insert_default();
    let limits = resources.limits.get_or_insert_default();
    if let Some(cpu) = &options.cpu_request {
        requests.insert("cpu".into(), cpu.clone());
    }
    if let Some(cpu) = &options.cpu_limit {
        limits.insert("cpu".into(), cpu.clone());
    }
    if let Some(request_bytes) = options.memory_request_bytes {
        let request = Quantity(request_bytes.to_string());
        let limit_bytes = limits.get("memory").and_then(|limit| size::parse(&limit.0).ok());
        if limit_bytes < Some(request_bytes) {
            limits.insert("memory".into(), request.clone());
        }
        requests.insert("memory".into(), request);
    }
}
