//! A shipper's state over HTTP: `/metrics` for Prometheus, and `/status` as JSON.

use std::net::{SocketAddr, TcpListener};

use tiptoe_api::endpoint;
use tiptoe_api::wal::Shipping;

use crate::error::{Result, invalid_settings};

pub fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .map_err(|error| invalid_settings(format!("cannot listen on {address}: {error}"), "choose another port"))
}

pub fn serve(listener: TcpListener, status: impl Fn() -> Shipping + Send + Sync + 'static) {
    endpoint::serve(listener, move |path| match path {
        "/metrics" => Some(metrics(&status())),
        "/status" => serde_json::to_string(&status()).ok(),
        _ => None,
    });
}

fn metrics(status: &Shipping) -> String {
    let needs_backup = status.survey.as_ref().is_some_and(|survey| survey.needs_backup.is_some());
    let rows = [
        ("up", "Whether the server and the store both answer.", f64::from(status.problem.is_none())),
        ("lag_seconds", "The age of the oldest WAL that is not yet stored.", status.lag_millis as f64 / 1e3),
        ("lag_bytes", "WAL that is not yet stored.", status.lag_bytes as f64),
        ("holds_wal", "Whether a slot keeps that WAL on the server.", f64::from(status.holds_wal)),
        ("needs_backup", "Whether no backup leads to the WAL being shipped.", f64::from(needs_backup)),
        ("gaps_total", "Times that WAL was gone before it was stored.", status.gaps as f64),
    ];
    rows.map(|(name, help, value)| endpoint::metric(&format!("tiptoe_shipper_{name}"), help, [("", value)])).concat()
}
