//! What a node's labels and capacity say about its CPUs, memory and local drives.
//!
//! An instance type that is in `tiptoe_api`'s table outranks the node's capacity, and the administrator's label for the
//! number of drives outranks the table.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use tiptoe_api::instance::{self, Instance};
use tiptoe_api::plan::Machine;
use tiptoe_api::size::{self, GIB};

use crate::reporting::problem::Problem;

const NVME_COUNT_LABEL: &str = "tiptoe.dev/nvme-count";
/// The first of these that the node has counts. The last two give only the family.
const INSTANCE_TYPE_LABELS: [&str; 4] = [
    "node.kubernetes.io/instance-type",
    "beta.kubernetes.io/instance-type",
    "karpenter.k8s.aws/instance-family",
    "eks.amazonaws.com/instance-family",
];
/// These two stand in where a node reports no capacity that can be read.
const FALLBACK_VCPUS: u32 = 1;
const FALLBACK_MEMORY_BYTES: u64 = 2 * GIB;

#[derive(Clone, Debug, PartialEq)]
pub struct NodeHardware {
    pub machine: Machine,
    /// The instance type, or only its family where that is all that the labels give.
    pub instance_type: Option<String>,
    /// A sentence that tells people where these facts came from.
    pub explanation: String,
}

impl NodeHardware {
    /// Fails only if the label for the number of drives is not a number.
    pub(super) fn read(node: &Node) -> Result<Self, Problem> {
        let instance_type = INSTANCE_TYPE_LABELS.iter().find_map(|label| node.labels().get(*label)).cloned();
        let instance = instance_type.as_deref().and_then(instance::lookup);
        let labelled_nvme_count = labelled_nvme_count(node)?;

        let mut machine = match instance {
            Some(instance) => machine_from_table(instance),
            None => machine_from_capacity(node),
        };
        machine.family = instance_type.as_deref().map(|name| instance::family(name).to_owned());
        machine.nvme_count = labelled_nvme_count.or(machine.nvme_count);

        let origin = describe_origin(instance_type.as_deref(), instance);
        let memory = size::format(machine.memory_bytes);
        let mut explanation = format!("node {} {origin}: {} vCPUs, {memory}", node.name_any(), machine.vcpus);
        if let Some(count) = labelled_nvme_count {
            explanation += &format!("; {NVME_COUNT_LABEL} is {count}");
        }
        Ok(Self { machine, instance_type, explanation })
    }
}

fn labelled_nvme_count(node: &Node) -> Result<Option<u32>, Problem> {
    let Some(text) = node.labels().get(NVME_COUNT_LABEL) else { return Ok(None) };
    let Ok(count) = text.parse::<u8>() else {
        let cause = format!("node {} has the label {NVME_COUNT_LABEL}={text}", node.name_any());
        return Err(Problem::stalled("InvalidNodeLabel", cause, "set it to the number of drives, or remove it"));
    };
    Ok(Some(count.into()))
}

fn machine_from_table(instance: Instance) -> Machine {
    Machine {
        vcpus: instance.vcpus,
        memory_bytes: instance.memory_bytes,
        nvme_count: Some(instance.nvme_count),
        ..Machine::default()
    }
}

fn machine_from_capacity(node: &Node) -> Machine {
    let vcpus = capacity(node, "cpu").and_then(parse_cpus);
    let memory_bytes = capacity(node, "memory").and_then(|quantity| size::parse(quantity).ok());
    Machine {
        vcpus: vcpus.unwrap_or(FALLBACK_VCPUS),
        memory_bytes: memory_bytes.unwrap_or(FALLBACK_MEMORY_BYTES),
        ..Machine::default()
    }
}

fn capacity<'a>(node: &'a Node, resource: &str) -> Option<&'a str> {
    let capacities = node.status.as_ref()?.capacity.as_ref()?;
    Some(&capacities.get(resource)?.0)
}

/// Parses `8`, or thousandths such as `7500m`, which are rounded up.
fn parse_cpus(quantity: &str) -> Option<u32> {
    let Some(thousandths) = quantity.strip_suffix('m') else { return quantity.parse().ok() };
    let thousandths: u32 = thousandths.parse().ok()?;
    Some(thousandths.div_ceil(1000))
}

/// Says where the CPUs and memory came from, in words that follow the node's name.
fn describe_origin(instance_type: Option<&str>, table_entry: Option<Instance>) -> String {
    let Some(instance_type) = instance_type else {
        return "has no instance type label, so its capacity counts".to_owned();
    };
    match table_entry {
        Some(_) => format!("is labelled {instance_type}"),
        None => format!("is labelled {instance_type}, which is not in the table, so its capacity counts"),
    }
}
