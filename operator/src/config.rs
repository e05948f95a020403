//! What the cluster's administrator decides, through the chart. No policy can override it.

use std::path::PathBuf;

use crate::target::host_path;

#[derive(Clone, Debug, clap::Parser)]
#[command(name = "tiptoe-operator", version, about = "Runs tiptoe backups from BackupPolicy objects")]
pub struct Config {
    /// The image of backup Jobs
    #[arg(long)]
    pub image: String,

    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub image_pull_policy: String,

    /// A Secret in each policy's namespace; may be repeated
    #[arg(long = "image-pull-secret", value_name = "NAME")]
    pub image_pull_secrets: Vec<String>,

    /// A class that never preempts
    #[arg(long, value_name = "NAME")]
    pub priority_class: Option<String>,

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

fn parse_prefix(text: &str) -> Result<PathBuf, &'static str> {
    host_path::clean(text).ok_or("give an absolute path without `..`")
}
