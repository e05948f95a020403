//! What a node's labels say about its machine.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use tiptoe_api::instance;
use tiptoe_api::plan::Machine;
use tiptoe_api::size::{self, GIB};

use crate::reporting::problem::Problem;

const NVME_COUNT: &str = "tiptoe.dev/nvme-count";
const INSTANCE_TYPE: [&str; 2] = ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"];
const FAMILY: [&str; 2] = ["karpenter.k8s.aws/instance-family", "eks.amazonaws.com/instance-family"];

#[derive(Clone, Debug, PartialEq)]
pub struct Hardware {
    pub machine: Machine,
    /// Or only the family, where that is all that the labels give.
    pub instance_type: Option<String>,
    /// Where the facts came from.
    pub explanation: String,
}

pub fn of(node: &Node) -> Result<Hardware, Problem> {
    let (name, labels) = (node.name_any(), node.labels());
    let instance_type = INSTANCE_TYPE.iter().chain(&FAMILY).find_map(|key| labels.get(*key)).cloned();
    let instance = instance_type.as_deref().and_then(instance::lookup);
    let labelled_count = labels.get(NVME_COUNT).map(|text| {
        let cause = format!("node {name} has the label {NVME_COUNT}={text}");
        text.parse::<u8>()
            .map_err(|_| Problem::stalled("InvalidNodeLabel", cause, "set it to the number of drives, or remove it"))
    });
    let labelled_count = labelled_count.transpose()?.map(u32::from);

    let capacity =
        |resource: &str| node.status.as_ref()?.capacity.as_ref()?.get(resource).map(|quantity| quantity.0.as_str());
    let cpus = |text: &str| match text.strip_suffix('m') {
        Some(millis) => millis.parse::<u32>().ok().map(|millis| millis.div_ceil(1000)),
        None => text.parse().ok(),
    };
    let machine = Machine {
        vcpus: instance.map(|instance| instance.vcpus).or_else(|| cpus(capacity("cpu")?)).unwrap_or(1),
        memory_bytes: instance
            .map(|i| i.memory_bytes)
            .or_else(|| size::parse(capacity("memory")?).ok())
            .unwrap_or(2 * GIB),
        family: instance_type.as_deref().map(|name| instance::family(name).to_owned()),
        nvme_count: labelled_count.or(instance.map(|instance| instance.nvme_count)),
        ..Machine::default()
    };
    let origin = match (&instance_type, instance) {
        (Some(instance_type), Some(_)) => format!("is labelled {instance_type}"),
        (Some(instance_type), None) => {
            format!("is labelled {instance_type}, which is not in the table, so its capacity counts")
        }
        (None, _) => "has no instance type label, so its capacity counts".to_owned(),
    };
    let drives = labelled_count.map_or(String::new(), |count| format!("; {NVME_COUNT} is {count}"));
    let explanation =
        format!("node {name} {origin}: {} vCPUs, {}{drives}", machine.vcpus, size::format(machine.memory_bytes));
    Ok(Hardware { machine, instance_type, explanation })
}
