//! A policy's `tuning`: overrides of the sizing rules, which choose a backup's read size, threads and memory.
//!
//! `Size` is also the type of the byte counts in `wal` and `drill`.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Overrides of what the node's labels and the device decide. None is needed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tuning {
    /// false means buffered reads and one reader, whatever else is set. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,

    /// auto uses O_DIRECT but for files being written, and direct for all. buffered reads through the
    /// page cache with half the vCPUs. Default: auto.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["auto", "direct", "buffered"]))]
    pub io_mode: Option<String>,

    /// false compresses pages as plain bytes, as format 1 does. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page_transform: Option<bool>,

    /// A multiple of 8Ki, such as 4Mi. Default: 1Mi a drive, in whole stripes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_size: Option<Size>,

    /// Default: all or half of the node's vCPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 512))]
    pub readers: Option<i32>,

    /// The largest object to upload, 5Mi to 64Mi. Default: by the node's memory, and no more than 16Mi is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part_size: Option<Size>,

    /// Shrinks the plan to fit, such as 256Mi. Default: what the plan needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit: Option<Size>,

    /// Bytes a second, such as 200Mi. Default: no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_read_rate: Option<Size>,

    /// Bytes a second after compression, such as 50Mi. Default: no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_upload_rate: Option<Size>,

    /// How much slower the database may get, in percent, before readers are shed. Default: 20.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10000))]
    pub latency_budget_percent: Option<i32>,

    /// The share of the readers that is never shed, so that a backup always ends. 100 turns the
    /// governor off. Default: 10.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub floor_percent: Option<i32>,
}

/// `4194304`, `4Mi` or `4MiB`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Size {
    Bytes(i64),
    Text(String),
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes(bytes) => bytes.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// Kubernetes cannot take the schema that would be derived for an untagged enum, but has its own for this one.
impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "pattern": r"^[0-9]+(\.[0-9]+)? ?([KkMmGgTt]i?)?[Bb]?$"})
    }
}
