//! The operator: it turns `BackupPolicy` and `Backup` objects into Jobs.
//!
//! It never touches data, the database, the bucket or a Secret's contents. Each controller observes,
//! decides with no client and the time as an argument, applies, and reports.

mod backup;
mod clock;
mod config;
mod context;
mod job;
mod names;
mod policy;
mod problem;
mod settings;
mod status;
mod target;
#[cfg(test)]
mod testing;

use std::sync::Arc;

use anyhow::Context as _;
use clap::Parser;
use tracing_subscriber::EnvFilter;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let config = config::Config::parse();
    let filter = EnvFilter::new(format!("warn,tiptoe_operator={}", config.log_level));
    tracing_subscriber::fmt().json().with_env_filter(filter).init();
    let client = kube::Client::try_default().await.context("cannot find a cluster: run in a pod, or set KUBECONFIG")?;
    let context = Arc::new(context::Context::new(client, config));

    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    let (backups, backup_controller) = backup::controller(context.clone());
    tokio::join!(backup_controller, policy::controller(context, backups));
    Ok(())
}
