//! A small HTTP server for probes, Prometheus and a shipper's status page.
//!
//! It runs beside a database, so no client may cost the node anything: one thread serves a few connections, each for
//! one small request and a short time. Nor can idle clients shut out a probe, since the oldest connection makes way
//! for a new one.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

/// Where a shipper serves its [`Shipping`](crate::wal::Shipping) state as JSON.
pub const STATUS_PATH: &str = "/status";
/// The name of the container port at which a shipper's pod serves that page.
pub const SHIPPER_PORT_NAME: &str = "metrics";

const MAX_CONNECTIONS: usize = 16;
/// The request line and the headers must fit in this. No request's body is read.
const MAX_REQUEST_BYTES: usize = 8192;
const HEADER_TIMEOUT: Duration = Duration::from_secs(2);
/// This also ends a client that does not read its answer.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// Accepting fails at once while the process is out of file descriptors, and must not spin then.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

type PageRenderer = dyn Fn(&str) -> Option<String> + Send + Sync;

/// Answers on `listener` from a thread of its own, for as long as the process lives.
///
/// `page` gives the body for a path, or `None` where there is no such page. A body that starts with `{` is served as
/// JSON, and any other as Prometheus's text.
///
/// # Panics
///
/// If the system refuses the thread, or the file descriptors that it needs.
pub fn serve(listener: TcpListener, page: impl Fn(&str) -> Option<String> + Send + Sync + 'static) {
    spawn_server(listener, Arc::new(page)).expect("cannot start the HTTP server");
}

fn spawn_server(listener: TcpListener, page: Arc<PageRenderer>) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _in_runtime = runtime.enter();
        tokio::net::TcpListener::from_std(listener)?
    };
    std::thread::Builder::new().spawn(move || runtime.block_on(accept_for_ever(listener, page)))?;
    Ok(())
}

async fn accept_for_ever(listener: tokio::net::TcpListener, page: Arc<PageRenderer>) {
    let mut connections: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _peer)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(tokio::spawn(serve_connection(stream, page.clone())));
        // A request that has arrived is answered before a burst of later connections can push it out.
        tokio::task::yield_now().await;
    }
}

async fn serve_connection(stream: TcpStream, page: Arc<PageRenderer>) {
    let service = service_fn(move |request: Request<_>| {
        let body = page(request.uri().path());
        std::future::ready(Ok::<_, Infallible>(response(body)))
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_REQUEST_BYTES)
        .keep_alive(false)
        .half_close(true)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(stream), service);
    // A connection that fails or times out is only its client's loss.
    tokio::time::timeout(CONNECTION_TIMEOUT, connection).await.ok();
}

fn response(page_body: Option<String>) -> Response<String> {
    let status = if page_body.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let body = page_body.unwrap_or_default();
    let content_type = if body.starts_with('{') { "application/json" } else { "text/plain; version=0.0.4" };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// One metric in Prometheus's text format. Each sample has its labels in braces, or none.
pub fn metric<'a>(name: &str, help: &str, samples: impl IntoIterator<Item = (&'a str, f64)>) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let lines: String = samples.into_iter().map(|(labels, value)| format!("{name}{labels} {value}\n")).collect();
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{lines}")
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{SocketAddr, TcpStream};
    use std::time::Instant;

    use super::*;

    const LARGE_PAGE_BYTES: usize = 4 << 20;

    fn start_server() -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        serve(listener, |path| match path {
            "/metrics" => Some("up 1\n".into()),
            STATUS_PATH => Some("{}".into()),
            "/large" => Some("x".repeat(LARGE_PAGE_BYTES)),
            _ => None,
        });
        address
    }

    /// A reset ends the answer too, since that is how a connection with unread input is closed.
    fn read_until_closed(mut stream: TcpStream) -> String {
        stream.set_read_timeout(Some(2 * CONNECTION_TIMEOUT)).unwrap();
        let mut answer = Vec::new();
        if let Err(error) = stream.read_to_end(&mut answer) {
            assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
        }
        String::from_utf8(answer).unwrap()
    }

    fn send(address: SocketAddr, request: &str) -> String {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        read_until_closed(stream)
    }

    fn get(address: SocketAddr, path: &str) -> String {
        send(address, &format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n"))
    }

    #[test]
    fn each_page_has_its_status_and_content_type() {
        let address = start_server();
        for (path, status, content_type, body) in [
            ("/metrics", "200 OK", "text/plain; version=0.0.4", "up 1\n"),
            ("/metrics?name=up", "200 OK", "text/plain; version=0.0.4", "up 1\n"),
            ("/status", "200 OK", "application/json", "{}"),
            ("/other", "404 Not Found", "text/plain; version=0.0.4", ""),
        ] {
            let answer = get(address, path);
            assert!(answer.starts_with(&format!("HTTP/1.1 {status}\r\n")), "{answer}");
            assert!(answer.contains(&format!("\r\nContent-Type: {content_type}\r\n")), "{answer}");
            assert!(answer.ends_with(&format!("\r\n\r\n{body}")), "{answer}");
        }
        assert!(get(address, "/large").ends_with(&"x".repeat(LARGE_PAGE_BYTES)));
    }

    #[test]
    fn a_request_that_is_malformed_or_too_large_is_refused() {
        let address = start_server();
        let malformed = send(address, "hello\r\n\r\n");
        assert!(malformed.starts_with("HTTP/1.1 400 "), "{malformed}");
        let padding = "x".repeat(4 * MAX_REQUEST_BYTES);
        let too_large = send(address, &format!("GET /metrics HTTP/1.1\r\nPadding: {padding}\r\n\r\n"));
        assert!(too_large.starts_with("HTTP/1.1 431 "), "{too_large}");
    }

    #[test]
    fn a_client_that_never_ends_its_headers_is_dropped() {
        let started_at = Instant::now();
        let answer = send(start_server(), "GET /metrics HTTP/1.1\r\n");
        assert!(!answer.contains("200 OK"), "{answer}");
        assert!((HEADER_TIMEOUT..CONNECTION_TIMEOUT).contains(&started_at.elapsed()));
    }

    #[test]
    fn idle_clients_make_way_for_a_probe() {
        let address = start_server();
        let started_at = Instant::now();
        let mut idle: Vec<_> = (0..3 * MAX_CONNECTIONS).map(|_| TcpStream::connect(address).unwrap()).collect();
        assert!(get(address, "/metrics").ends_with("up 1\n"));
        assert_eq!(read_until_closed(idle.remove(0)), "");
        assert!(started_at.elapsed() < HEADER_TIMEOUT, "the probe waited for the idle clients to time out");
    }
}
