//! Asking a shipper for its state over HTTP, at its pod's address.
//!
//! The shipper works the page out on request, from when it last heard from the server and the store. So a thread that
//! hangs shows there as a lag that grows, just as in the log, and a process that hangs does not answer.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context as _, anyhow, ensure};
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::HOST;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use tiptoe_api::endpoint::{SHIPPER_PORT_NAME, STATUS_PATH};
use tiptoe_api::wal::Shipping;
use tokio::net::TcpStream;

use crate::cluster::logs::MAX_EVENT_BYTES;
use crate::cluster::pods;

/// A NetworkPolicy drops packets without an answer, so a closed port costs this much.
const TIMEOUT: Duration = Duration::from_secs(2);

/// Where the pod serves its status page. A shipper on its node's network has no port.
pub fn address(pod: &Pod) -> Option<SocketAddr> {
    // The address of a pod whose node is lost may have gone to another pod.
    if pods::is_marked_not_ready(pod) {
        return None;
    }
    let ip = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
    let ports = pods::main_container_spec(pod)?.ports.as_ref()?;
    let port = ports.iter().find(|port| port.name.as_deref() == Some(SHIPPER_PORT_NAME))?;
    Some(SocketAddr::new(ip, port.container_port.try_into().ok()?))
}

pub async fn fetch(address: SocketAddr) -> anyhow::Result<Shipping> {
    tokio::time::timeout(TIMEOUT, connect_and_request(address)).await.context("it did not answer in time")?
}

async fn connect_and_request(address: SocketAddr) -> anyhow::Result<Shipping> {
    let stream = TcpStream::connect(address).await?;
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    // The connection is driven here and not in a task of its own, so that it cannot outlive the timeout.
    tokio::select! {
        state = request_state(sender, address) => state,
        Err(error) = connection => Err(error.into()),
    }
}

async fn request_state(mut sender: SendRequest<String>, address: SocketAddr) -> anyhow::Result<Shipping> {
    let request = Request::get(STATUS_PATH).header(HOST, address.to_string()).body(String::new())?;
    let response = sender.send_request(request).await?;
    ensure!(response.status() == StatusCode::OK, "it answered {}", response.status());
    let body = Limited::new(response.into_body(), MAX_EVENT_BYTES).collect().await.map_err(|error| anyhow!(error))?;
    Ok(serde_json::from_slice(&body.to_bytes())?)
}
