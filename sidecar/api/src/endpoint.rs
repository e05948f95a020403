//! Just enough HTTP for probes and Prometheus.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

/// A fixed few, so that no client can cost the node anything.
const THREADS: usize = 3;
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REQUEST_BYTES: u64 = 8192;

/// `page` gives the body for a path, or `None` where there is no such page.
pub fn serve(listener: TcpListener, page: impl Fn(&str) -> Option<String> + Send + Sync + 'static) {
    for shared in std::iter::repeat_n(Arc::new((listener, page)), THREADS) {
        std::thread::spawn(move || shared.0.incoming().flatten().for_each(|stream| drop(answer(&stream, &shared.1))));
    }
}

fn answer(mut stream: &TcpStream, page: impl Fn(&str) -> Option<String>) -> io::Result<()> {
    stream.set_read_timeout(Some(TIMEOUT)).and_then(|()| stream.set_write_timeout(Some(TIMEOUT)))?;
    let lines = BufReader::new(stream.take(MAX_REQUEST_BYTES)).lines().map_while(io::Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let body = head.first().and_then(|line| page(line.split([' ', '?']).nth(1)?));
    let (code, body) = body.map_or(("404 Not Found", String::new()), |body| ("200 OK", body));
    let kind = if body.starts_with('{') { "application/json" } else { "text/plain; version=0.0.4" };
    let head =
        format!("HTTP/1.1 {code}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())
}

/// One metric in Prometheus's text format. Each sample has its labels in braces, or none.
pub fn metric<'a>(name: &str, help: &str, samples: impl IntoIterator<Item = (&'a str, f64)>) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let lines: String = samples.into_iter().map(|(labels, value)| format!("{name}{labels} {value}\n")).collect();
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{lines}")
}
