//! A shipper's state over HTTP: `/metrics` for Prometheus, and `/status` as JSON.

use std::net::{SocketAddr, TcpListener};

use tiptoe_api::endpoint;
use tiptoe_api::wal::Shipping;

use crate::reporting::error::{Result, invalid_settings};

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
    let needs_backup = status.survey.as_ref().map(|survey| f64::from(survey.needs_backup.is_some()));
    let lag_bytes = (!status.is_lag_bytes_unknown).then_some(status.lag_bytes as f64);
    let last_window = status.survey.as_ref().and_then(|survey| survey.windows.last());
    let recoverable_until = last_window.map(|window| window.until.as_second() as f64);
    // What is unknown has no sample.
    let rows = [
        ("up", "Whether the server and the store both answer.", Some(f64::from(status.problem.is_none()))),
        (
            "lag_seconds",
            "The age of the oldest WAL that is not known to be stored.",
            Some(status.lag_millis as f64 / 1e3),
        ),
        ("lag_bytes", "WAL that is not yet stored.", lag_bytes),
        ("holds_wal", "Whether a slot keeps that WAL on the server.", Some(f64::from(status.holds_wal))),
        ("needs_backup", "Whether no backup leads to the WAL being shipped.", needs_backup),
        ("recoverable_until_timestamp_seconds", "The last moment that can be restored to.", recoverable_until),
        ("gaps_total", "Times that WAL was gone before it was stored.", Some(status.gaps as f64)),
    ];
    let render = |(name, help, value): (&str, &str, Option<f64>)| {
        endpoint::metric(&format!("tiptoe_shipper_{name}"), help, value.map(|value| ("", value)))
    };
    rows.map(render).concat()
}
