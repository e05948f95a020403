//! A small HTTP server on loopback: a faulty hop in front of the real S3 server, or a credential service.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

const LOOPBACK: &str = "127.0.0.1";

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers, without the blank line.
    pub head: String,
    pub body: Vec<u8>,
}

impl Request {
    /// Such as `is("PUT", ".pack")`.
    pub fn is(&self, method: &str, in_path: &str) -> bool {
        self.head.starts_with(method) && self.head.lines().next().is_some_and(|line| line.contains(in_path))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// The whole answer of the server at `port`. The signature holds, since `Host` is passed on unchanged.
    pub fn forward(&self, port: u16) -> Vec<u8> {
        self.forward_to(LOOPBACK, port)
    }

    pub fn forward_to(&self, host: &str, port: u16) -> Vec<u8> {
        self.exchange(host, port, false).unwrap_or_default()
    }

    /// Without the query.
    pub fn path(&self) -> &str {
        self.head.split([' ', '?']).nth(1).unwrap_or_default()
    }

    pub fn is_signed_by(&self, access_key: &str) -> bool {
        self.header("authorization").is_some_and(|value| value.contains(&format!("Credential={access_key}/")))
    }

    /// For a body that is shorter than its header says.
    pub fn forward_and_hang_up(&self, port: u16) -> Vec<u8> {
        self.exchange(LOOPBACK, port, true).unwrap_or_default()
    }

    fn exchange(&self, host: &str, port: u16, hangs_up: bool) -> io::Result<Vec<u8>> {
        let mut upstream = TcpStream::connect((host, port))?;
        upstream.write_all(&[self.head.as_bytes(), b"Connection: close\r\n\r\n", &self.body].concat())?;
        if hangs_up {
            upstream.shutdown(Shutdown::Write)?;
        }
        let mut answer = Vec::new();
        upstream.read_to_end(&mut answer).map(|_| answer)
    }
}

pub enum Reply {
    /// These bytes, then close.
    Bytes(Vec<u8>),
    /// Nothing, until the client gives up.
    Hang,
    /// A TCP reset.
    Reset,
}

impl Reply {
    /// Each of `headers` ends in CRLF.
    pub fn new(status: u16, headers: &str, body: &str) -> Self {
        Self::Bytes(
            format!(
                "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n{body}",
                body.len()
            )
            .into(),
        )
    }

    pub fn s3_error(status: u16, code: &str, message: &str) -> Self {
        Self::new(status, "", &format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>"))
    }
}

/// Serves until the test program ends, and returns its URL.
pub fn serve(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> String {
    serve_on(LOOPBACK, handler)
}

/// `host` is an address of this network namespace.
pub fn serve_on(host: &str, handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind((host, 0)).expect("a local address");
    let (url, handler) = (format!("http://{}", listener.local_addr().expect("bound")), Arc::new(handler));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handler = handler.clone();
            thread::spawn(move || answer(&stream, &*handler));
        }
    });
    url
}

/// Stands in front of the server at `port`, and holds back the requests that match until it is opened.
pub struct Gate {
    pub url: String,
    is_open: Arc<AtomicBool>,
    is_reached: Arc<AtomicBool>,
}

impl Gate {
    pub fn new(port: u16, holds: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        let (is_open, is_reached) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
        let (open, reached) = (is_open.clone(), is_reached.clone());
        let url = serve(move |request| {
            if holds(request) {
                reached.store(true, Relaxed);
                while !open.load(Relaxed) {
                    thread::sleep(Duration::from_millis(10));
                }
            }
            Reply::Bytes(request.forward(port))
        });
        Self { url, is_open, is_reached }
    }

    #[track_caller]
    pub fn wait_until_reached(&self) {
        crate::wait::until("a request to reach the gate", || self.is_reached.load(Relaxed));
    }

    pub fn open(&self) {
        self.is_open.store(true, Relaxed);
    }
}

fn answer(mut stream: &TcpStream, handler: &dyn Fn(&Request) -> Reply) -> io::Result<()> {
    let (mut reader, mut request) = (BufReader::new(stream), Request { head: String::new(), body: Vec::new() });
    while !request.head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut request.head)? == 0 {
            return Ok(());
        }
    }
    request.head.truncate(request.head.len() - 2);
    request.body = vec![0; request.header("content-length").and_then(|len| len.parse().ok()).unwrap_or(0)];
    reader.read_exact(&mut request.body)?;
    match handler(&request) {
        Reply::Bytes(bytes) => stream.write_all(&bytes),
        Reply::Hang => io::copy(&mut reader, &mut io::sink()).map(drop),
        Reply::Reset => Ok(rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO))?),
    }
}
