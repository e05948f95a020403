//! The operator's own flags, which the cluster's administrator sets through the chart. No policy can override them.
//!
//! The comments on the fields are the text of `--help`.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::host_path::{self, HostPathRules};

#[derive(Clone, Debug, clap::Parser)]
#[command(name = "tiptoe-operator", version, about = "Runs tiptoe backups from BackupPolicy objects")]
pub struct OperatorConfig {
    /// The sidecar's image
    #[arg(long, env = "TIPTOE_IMAGE")]
    pub image: String,

    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub image_pull_policy: String,

    /// A Secret in each policy's namespace; may be repeated
    #[arg(long = "image-pull-secret", value_name = "NAME")]
    pub image_pull_secrets: Vec<String>,

    /// A class that never preempts
    #[arg(long, value_name = "NAME")]
    pub priority_class: Option<String>,

    /// The same for shippers, with an ordinary pod's priority
    #[arg(long, value_name = "NAME")]
    pub shipper_priority_class: Option<String>,

    /// The PostgreSQL image for drills of databases that run on a node
    #[arg(long, value_name = "IMAGE")]
    pub drill_image: Option<String>,

    /// Watch only this namespace; may be repeated
    #[arg(long = "namespace", value_name = "NAME")]
    pub namespaces: Vec<String>,

    /// Work only while holding the Lease of this name in the operator's own namespace
    #[arg(long, value_name = "NAME")]
    pub lease: Option<String>,

    /// Serve /metrics and /healthz there
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<SocketAddr>,

    /// Backups that may run at once in the whole fleet
    #[arg(long, value_name = "N", default_value_t = 20)]
    pub max_backups: usize,

    #[arg(long, value_name = "N", default_value_t = 1)]
    pub max_backups_per_node: usize,

    /// Each policy starts late by its own share of this, and by a twentieth of its period at most
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    pub start_spread: u32,

    /// A prefix that host paths may lie under; may be repeated
    #[arg(long = "allowed-host-path", value_name = "PATH", value_parser = parse_prefix)]
    pub allowed_host_paths: Vec<PathBuf>,

    /// A namespace whose policies may name a host path outright; may be repeated
    #[arg(long = "host-path-namespace", value_name = "NAME")]
    pub host_path_namespaces: Vec<String>,

    /// Let Jobs without credentials of their own use the node's IAM role
    #[arg(long)]
    pub allow_node_role: bool,

    /// Make every backup read through the page cache
    #[arg(long)]
    pub buffered: bool,

    /// Make every backup use buffered reads and one reader
    #[arg(long)]
    pub no_tuning: bool,

    #[arg(long, default_value = "info")]
    pub log_level: tracing::Level,
}

impl OperatorConfig {
    pub fn host_path_rules(&self) -> HostPathRules<'_> {
        HostPathRules { prefixes: &self.allowed_host_paths, namespaces: &self.host_path_namespaces }
    }
}

fn parse_prefix(text: &str) -> Result<PathBuf, &'static str> {
    host_path::normalize_absolute(text).ok_or("give an absolute path without `..`")
}
