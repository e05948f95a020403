//! A shipper's state over HTTP: `/metrics` for Prometheus, and `/status` as JSON.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use tiptoe_api::wal::Shipping;

use crate::error::{Result, invalid_settings};

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REQUEST_BYTES: u64 = 8192;

pub fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .map_err(|error| invalid_settings(format!("cannot listen on {address}: {error}"), "choose another port"))
}

/// One request at a time, so that no client can cost the database's node anything.
pub fn serve(listener: TcpListener, status: impl Fn() -> Shipping + Send + 'static) {
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(answer(&stream, &status))));
}

fn answer(mut stream: &TcpStream, status: impl Fn() -> Shipping) -> io::Result<()> {
    stream.set_read_timeout(Some(TIMEOUT)).and_then(|()| stream.set_write_timeout(Some(TIMEOUT)))?;
    let lines = BufReader::new(stream.take(MAX_REQUEST_BYTES)).lines().map_while(io::Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let (code, kind, body) = match head.first().and_then(|line| line.split([' ', '?']).nth(1)) {
        Some("/metrics") => ("200 OK", "text/plain; version=0.0.4", metrics(&status())),
        Some("/status") => ("200 OK", "application/json", serde_json::to_string(&status())?),
        _ => ("404 Not Found", "text/plain", "there are /metrics and /status\n".into()),
    };
    let head =
        format!("HTTP/1.1 {code}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())
}

fn metrics(status: &Shipping) -> String {
    let needs_backup = status.survey.as_ref().is_some_and(|survey| survey.needs_backup.is_some());
    let rows = [
        ("up", "gauge", "Whether the server and the store both answer.", f64::from(status.problem.is_none())),
        ("lag_seconds", "gauge", "The age of the oldest WAL that is not yet stored.", status.lag_millis as f64 / 1e3),
        ("lag_bytes", "gauge", "WAL that is not yet stored.", status.lag_bytes as f64),
        ("holds_wal", "gauge", "Whether a slot keeps that WAL on the server.", f64::from(status.holds_wal)),
        ("needs_backup", "gauge", "Whether no backup leads to the WAL being shipped.", f64::from(needs_backup)),
        ("gaps_total", "counter", "Times that WAL was gone before it was stored.", status.gaps as f64),
    ];
    rows.map(|(name, kind, help, value)| {
        let name = format!("tiptoe_shipper_{name}");
        format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}\n")
    })
    .concat()
}
