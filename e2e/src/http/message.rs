//! The requests that a scenario's HTTP server receives and may forward, and the replies that it can give.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};

use super::LOOPBACK;

/// An HTTP request, as the client sent it.
#[derive(Clone)]
pub struct Request {
    /// The request line and the headers, each with its CRLF, and without the blank line.
    pub head: String,
    pub body: Vec<u8>,
}

/// What a forwarder does with its own side of the connection once it has sent the request.
#[derive(PartialEq)]
enum AfterSending {
    StayOpen,
    HangUp,
}

impl Request {
    /// Says whether the request has this method, and `in_path` anywhere in its request line: `is("PUT", ".pack")`.
    pub fn is(&self, method: &str, in_path: &str) -> bool {
        let request_line = self.head.lines().next();
        self.head.starts_with(method) && request_line.is_some_and(|line| line.contains(in_path))
    }

    /// Returns the value of the first header that has this name, in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        find_header(&self.head, name)
    }

    /// Returns the path, without the query.
    pub fn path(&self) -> &str {
        self.head.split([' ', '?']).nth(1).unwrap_or_default()
    }

    /// Says whether the request's AWS signature names this access key. The signature itself is not checked.
    pub fn is_signed_by(&self, access_key: &str) -> bool {
        self.header("authorization").is_some_and(|value| value.contains(&format!("Credential={access_key}/")))
    }

    /// Sends the request to the server at `port` on loopback, and returns its whole answer, or nothing on an error.
    ///
    /// The signature still holds, since `Host` is passed on unchanged.
    pub fn forward(&self, port: u16) -> Vec<u8> {
        self.forward_to(LOOPBACK, port)
    }

    /// Works as [`Self::forward`] does, for a server at another address.
    pub fn forward_to(&self, host: &str, port: u16) -> Vec<u8> {
        self.exchange(host, port, AfterSending::StayOpen).unwrap_or_default()
    }

    /// Works as [`Self::forward`] does, for a body that is shorter than its header says. It stops sending after the
    /// body, so that the server does not wait for the rest.
    pub fn forward_and_hang_up(&self, port: u16) -> Vec<u8> {
        self.exchange(LOOPBACK, port, AfterSending::HangUp).unwrap_or_default()
    }

    fn exchange(&self, host: &str, port: u16, after_sending: AfterSending) -> io::Result<Vec<u8>> {
        let mut upstream = TcpStream::connect((host, port))?;
        // The server is asked to close the connection, which ends an answer that states no length.
        upstream.write_all(&[self.head.as_bytes(), b"Connection: close\r\n\r\n", &self.body].concat())?;
        if after_sending == AfterSending::HangUp {
            upstream.shutdown(Shutdown::Write)?;
        }
        self.read_answer(BufReader::new(upstream))
    }

    /// Reads no further than the answer goes, since SeaweedFS often closes the connection only much later.
    fn read_answer(&self, mut upstream: impl BufRead) -> io::Result<Vec<u8>> {
        let mut answer = Vec::new();
        read_through(&mut upstream, b"\r\n\r\n", &mut answer)?;
        let head = String::from_utf8_lossy(&answer).into_owned();
        if self.head.starts_with("HEAD") || head.starts_with("HTTP/1.1 204") {
            return Ok(answer);
        }
        if find_header(&head, "transfer-encoding") == Some("chunked") {
            read_through(&mut upstream, b"\r\n0\r\n\r\n", &mut answer)?;
            return Ok(answer);
        }
        let body_bytes = find_header(&head, "content-length").and_then(|length| length.parse().ok());
        upstream.take(body_bytes.unwrap_or(u64::MAX)).read_to_end(&mut answer)?;
        Ok(answer)
    }
}

fn find_header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let mut headers = head.lines().filter_map(|line| line.split_once(": "));
    let (_, value) = headers.find(|(found_name, _)| found_name.eq_ignore_ascii_case(name))?;
    Some(value)
}

/// Adds lines to `bytes` until they end in `ending`, or the stream ends.
fn read_through(stream: &mut impl BufRead, ending: &[u8], bytes: &mut Vec<u8>) -> io::Result<()> {
    while !bytes.ends_with(ending) {
        if stream.read_until(b'\n', bytes)? == 0 {
            break;
        }
    }
    Ok(())
}

/// What the server does in answer to a request.
pub enum Reply {
    /// It sends these bytes, and closes the connection.
    Bytes(Vec<u8>),
    /// It sends nothing, until the client gives up.
    Hang,
    /// It resets the TCP connection.
    Reset,
}

impl Reply {
    /// Makes a well-formed response. Each of `headers` must end in CRLF.
    pub fn new(status: u16, headers: &str, body: &str) -> Self {
        let length = body.len();
        let response =
            format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n{body}");
        Self::Bytes(response.into())
    }

    /// Makes an error response as S3 words it, with a code such as `SlowDown`.
    pub fn s3_error(status: u16, code: &str, message: &str) -> Self {
        Self::new(status, "", &format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>"))
    }
}
