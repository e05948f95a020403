//! What the tests share: objects for the tables, and a stand-in for an HTTP server on the loopback address.
//!
//! Each object has usual values, which a test changes with a JSON merge patch.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use clap::Parser;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Node, Pod};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tiptoe_crds::backup::Backup;
use tiptoe_crds::clone::DatabaseClone;
use tiptoe_crds::policy::BackupPolicy;
use tiptoe_crds::restore::Restore;
use tokio::net::TcpListener;

use crate::settings::config::OperatorConfig;
use crate::target::ClusterFacts;

/// When every object here was created.
pub const CREATED: &str = "2026-03-01T12:00:00Z";

pub fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

/// That many seconds after [`CREATED`].
pub fn seconds_later(seconds: i64) -> Timestamp {
    time(CREATED) + SignedDuration::from_secs(seconds)
}

pub fn config(extra_flags: &[&str]) -> OperatorConfig {
    let usual = ["operator", "--image=tiptoe:test", "--allowed-host-path=/data", "--allowed-host-path=/mnt"];
    OperatorConfig::parse_from(usual.iter().chain(extra_flags))
}

pub fn from_json<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// Merges as a JSON merge patch does.
pub fn patched<T: DeserializeOwned>(mut base: Value, patch: Value) -> T {
    json_patch::merge(&mut base, &patch);
    from_json(base)
}

fn metadata(name: &str) -> Value {
    json!({"name": name, "namespace": "db", "uid": format!("uid-{name}"), "generation": 1, "creationTimestamp": CREATED})
}

/// The policy `orders`, which backs up the pods labelled `app=db` at 03:00.
pub fn policy(patch: Value) -> BackupPolicy {
    let spec = json!({
        "schedule": "0 3 * * *",
        "source": {"podSelector": {"matchLabels": {"app": "db"}}},
        "postgres": {"secretRef": {"name": "login"}},
        "storage": {"s3": {"bucket": "backups", "secretRef": {"name": "keys"}}},
    });
    patched(json!({"metadata": metadata("orders"), "spec": spec}), patch)
}

pub fn backup(name: &str, patch: Value) -> Backup {
    patched(json!({"metadata": metadata(name), "spec": {"policyRef": {"name": "orders"}}}), patch)
}

pub fn restore(patch: Value) -> Restore {
    let spec = json!({"policyRef": {"name": "orders"}, "into": {"claimName": "new"}});
    patched(json!({"metadata": metadata("back"), "spec": spec}), patch)
}

/// The Clone `then`, of the policy `orders`.
pub fn database_clone(patch: Value) -> DatabaseClone {
    patched(json!({"metadata": metadata("then"), "spec": {"policyRef": {"name": "orders"}}}), patch)
}

pub fn job(patch: Value) -> Job {
    patched(json!({"metadata": metadata("job")}), patch)
}

/// The node `n1`.
pub fn node(labels: Value) -> Node {
    let status = json!({"capacity": {"cpu": "8", "memory": "32Gi"}});
    patched(json!({"metadata": {"name": "n1", "labels": labels}, "status": status}), json!({}))
}

/// A database's pod, ready on the node `n1`, with its data on a claim.
pub fn pod(name: &str, patch: Value) -> Pod {
    let container = json!({"name": "postgres", "volumeMounts": [{"name": "data", "mountPath": "/var/lib/postgresql"}]});
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
    let spec = json!({"nodeName": "n1", "containers": [container], "volumes": [volume]});
    let ready = json!({"name": "postgres", "ready": true, "image": "", "imageID": "", "restartCount": 0});
    let status = json!({"podIP": "10.0.0.5", "containerStatuses": [ready]});
    patched(json!({"metadata": metadata(name), "spec": spec, "status": status}), patch)
}

pub fn observed(pods: Vec<Pod>) -> ClusterFacts {
    ClusterFacts { pods, nodes: vec![node(json!({}))], ..ClusterFacts::default() }
}

pub fn container_status(name: &str, state: Value) -> Value {
    json!({"name": name, "ready": false, "image": "", "imageID": "", "restartCount": 0, "state": state})
}

/// A patch that puts a pod's main container in `state`.
pub fn in_state(state: Value) -> Value {
    json!({"status": {"containerStatuses": [container_status("tiptoe", state)]}})
}

/// The state of a container that has exited with `event` as its termination message.
pub fn ended_with(exit_code: i32, event: Value) -> Value {
    json!({"terminated": {"exitCode": exit_code, "message": event.to_string()}})
}

pub fn error_event(reason: &str) -> Value {
    json!({"event": "error", "reason": reason, "message": "m", "hint": "h"})
}

pub fn backup_event() -> Value {
    json!({
        "event": "backup", "id": "b1", "type": "full", "typeReason": "it is the first", "cluster": "7",
        "startedAt": CREATED, "finishedAt": seconds_later(2), "files": 1, "sizeBytes": 4096, "readBytes": 2048,
        "storedBytes": 1024, "walStoredBytes": 0, "resumedBytes": 0, "corruptPages": 0, "pinned": false,
        "damaged": false, "impact": {"bytesPerSecond": 1, "cpuMillis": 1, "peakMemoryBytes": 1, "yieldedMillis": 0},
    })
}

pub fn restore_event() -> Value {
    json!({
        "event": "restore", "id": "b1", "cluster": "7", "files": 1, "writtenBytes": 4096, "fetchedBytes": 1024,
        "recoversTo": "0/2", "timeline": 3, "dryRun": false, "seconds": 1.5,
    })
}

/// How a [`StandIn`] answers a request.
#[derive(Clone)]
pub enum Reply {
    Body(String),
    Status(StatusCode),
    /// The connection stays open, and nothing comes.
    Never,
}

/// An HTTP server in the place of the API server or a shipper. It ends with its test's runtime.
pub struct StandIn {
    pub address: SocketAddr,
    request_count: Arc<AtomicUsize>,
}

impl StandIn {
    /// `reply_to` is given each request's path and query.
    pub async fn start(reply_to: impl Fn(&str) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stand_in = Self { address: listener.local_addr().unwrap(), request_count: Arc::default() };
        let request_count = stand_in.request_count.clone();
        let reply_to = Arc::new(reply_to);
        let service = service_fn(move |request: Request<Incoming>| {
            request_count.fetch_add(1, Ordering::Relaxed);
            respond(reply_to(&request.uri().to_string()))
        });
        tokio::spawn(async move {
            while let Ok((stream, _peer)) = listener.accept().await {
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
            }
        });
        stand_in
    }

    /// A client that takes this server for the API server.
    pub fn client(&self) -> kube::Client {
        let url = format!("http://{}", self.address).parse().unwrap();
        kube::Client::try_from(kube::Config::new(url)).unwrap()
    }

    pub fn request_count(&self) -> usize {
        self.request_count.load(Ordering::Relaxed)
    }
}

async fn respond(reply: Reply) -> Result<Response<String>, Infallible> {
    match reply {
        Reply::Body(body) => Ok(Response::new(body)),
        Reply::Status(status) => Ok(Response::builder().status(status).body(String::new()).unwrap()),
        Reply::Never => std::future::pending().await,
    }
}

/// One line of a container's log.
pub struct LogLine {
    printed_at: Timestamp,
    text: String,
}

/// A line that was printed that many seconds after [`CREATED`], by the node's clock.
pub fn log_line(second: i64, text: impl ToString) -> LogLine {
    LogLine { printed_at: seconds_later(second), text: text.to_string() }
}

/// Answers a request for a log as a kubelet does whose clock says `now`.
pub fn log_reply(lines: &[LogLine], path_and_query: &str, now: Timestamp) -> Reply {
    assert!(path_and_query.contains("timestamps=true") && !path_and_query.contains("tailLines"), "{path_and_query}");
    let since_seconds = path_and_query.split(['?', '&']).find_map(|pair| pair.strip_prefix("sinceSeconds="));
    let since = match since_seconds {
        Some(seconds) => now - SignedDuration::from_secs(seconds.parse().unwrap()),
        None => Timestamp::MIN,
    };
    let chosen = lines.iter().filter(|line| line.printed_at >= since);
    Reply::Body(chosen.map(|line| format!("{} {}\n", line.printed_at, line.text)).collect())
}
