//! The operator: it turns `BackupPolicy`, `Backup` and `Restore` objects into Jobs and shippers.
//!
//! It never touches data, the database, the bucket or a Secret's contents. Each controller observes,
//! decides with no client and the time as an argument, applies, and reports.

mod cluster;
mod controllers;
mod metrics;
mod reporting;
mod settings;
mod target;
#[cfg(test)]
mod testing;
mod workload;

use crate::cluster::leader;
use crate::controllers::{backup, context, policy, restore};
use crate::settings::config;
use std::sync::Arc;

use anyhow::Context as _;
use clap::Parser;
use futures::future::join_all;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let config = config::Config::parse();
    let filter = EnvFilter::new(format!("warn,tiptoe_operator={}", config.log_level));
    tracing_subscriber::fmt().json().with_env_filter(filter).init();
    let client = kube::Client::try_default().await.context("cannot find a cluster: run in a pod, or set KUBECONFIG")?;
    let metrics = Arc::new(metrics::Metrics::default());
    if let Some(address) = config.listen {
        let listener = std::net::TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        let metrics = metrics.clone();
        tiptoe_api::endpoint::serve(listener, move |path| match path {
            "/metrics" => Some(metrics.render()),
            "/healthz" => Some("ok\n".into()),
            _ => None,
        });
    }

    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    let mut leader = config.lease.as_ref().map(|name| leader::Leader::new(client.clone(), name));
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let work = async {
        let controllers =
            async { run_controllers(Arc::new(context::Context::new(client, config, metrics).await)).await };
        let Some(leader) = &mut leader else { return controllers.await };
        leader.acquire().await;
        tokio::select! { outcome = controllers => outcome, lost = leader.hold() => Err(lost) }
    };
    // Every step can be repeated, so stopping in the middle of one is safe.
    tokio::select! { outcome = work => outcome?, _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    if let Some(leader) = &mut leader {
        leader.release().await;
    }
    Ok(())
}

async fn run_controllers(context: Arc<context::Context>) -> anyhow::Result<()> {
    let named = context.config.namespaces.iter().map(|name| Some(name.as_str()));
    let scopes: Vec<_> = named.chain(context.config.namespaces.is_empty().then_some(None)).collect();
    // All are set up before any runs, so that the limits count every namespace's Backups from the start.
    let of_backups: Vec<_> = scopes.iter().map(|scope| backup::controller(context.clone(), *scope)).collect();
    let run = scopes.iter().zip(of_backups).map(async |(scope, (backups, of_backups))| {
        tokio::join!(
            of_backups,
            policy::controller(context.clone(), *scope, backups),
            restore::controller(context.clone(), *scope)
        )
    });
    join_all(run).await;
    anyhow::bail!("the controllers have ended")
}
