//! The `resources` of a policy, a Restore or a Clone, for namespaces that have a ResourceQuota or a LimitRange.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::tuning::Size;

/// For each container, where a ResourceQuota or a LimitRange demands it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<ResourceRequests>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<ResourceLimits>,
}

/// The defaults are small, so that the pod fits a node that the database fills.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceRequests {
    /// Default: 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<IntOrString>,

    /// A memory limit that is lower is raised to this. Default: 64Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Size>,
}

/// Every container has a memory limit already, which a field named memoryLimit changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceLimits {
    /// Such as 500m or 2. Default: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<IntOrString>,
}
