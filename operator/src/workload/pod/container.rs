//! What all of the operator's containers have in common: their name, their resources and how they report.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use tiptoe_api::invocation::OutputOptions;
use tiptoe_api::size::MIB;

use super::identity::ContainerIdentity;
use crate::cluster::pods::MAIN_CONTAINER;

/// The kubelet copies this file into the pod's status when the container ends.
const TERMINATION_LOG: &str = "/dev/termination-log";
// Requests are small so that the pod fits a node that the database fills. Using more than it requested also makes the
// pod, and not the database, the kubelet's first choice to evict.
const CPU_REQUEST: &str = "10m";
const MEMORY_REQUEST_MIB: u64 = 64;

/// Has the sidecar print JSON events to the pod's log, and leave its result as the termination message.
pub fn output_options() -> OutputOptions {
    OutputOptions { json: true, result_file: Some(TERMINATION_LOG.to_owned()) }
}

/// Gives a main container that still lacks its image, command, variables and mounts.
pub fn base_container(identity: ContainerIdentity, memory_limit_bytes: u64) -> Container {
    Container {
        name: MAIN_CONTAINER.to_owned(),
        security_context: Some(identity.security_context()),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        resources: Some(resources(memory_limit_bytes)),
        ..Container::default()
    }
}

fn resources(memory_limit_bytes: u64) -> ResourceRequirements {
    let limit_mib = memory_limit_bytes.div_ceil(MIB);
    let request_mib = MEMORY_REQUEST_MIB.min(limit_mib);
    let requests = BTreeMap::from([
        ("cpu".to_owned(), Quantity(CPU_REQUEST.to_owned())),
        ("memory".to_owned(), Quantity(format!("{request_mib}Mi"))),
    ]);
    let limits = BTreeMap::from([("memory".to_owned(), Quantity(format!("{limit_mib}Mi")))]);
    ResourceRequirements { requests: Some(requests), limits: Some(limits), ..ResourceRequirements::default() }
}
