//! A policy's `wal` and `status.wal`: shipping WAL, for recovery to any point in time.
//!
//! A *shipper* is the pod that copies one server's WAL to the repository. A *window* is a stretch of time that can be
//! restored to, and a *gap* is WAL that was lost before it was stored.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::patterns::DURATION;
use crate::tuning::Size;

/// Runs a shipper beside every database that the source matches, standbys included.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Wal {
    /// Turns shipping on.
    pub enabled: bool,

    /// How soon a commit is in the store, from 1s to 1h. Default: 10s.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 30), pattern(DURATION))]
    pub max_delay: Option<String>,

    /// With more WAL than this waiting, the shipper stops holding it on the database's disk. Default: 16Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_backlog: Option<Size>,

    /// It also stops when less than this is free there. Default: a tenth of the volume, at most 8Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_free: Option<Size>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WalStatus {
    /// The stretches of time that can be restored to, oldest first. Between two of one cluster lies a gap.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<Window>,

    /// The gaps for which a backup has been started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps_answered: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    pub system_id: String,
    pub timeline: i64,
    pub from: Time,

    /// The last moment that is known to be stored. Absent while every shipper is sound and extends the window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}
