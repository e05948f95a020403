//! Serves HTTP for a scenario. Each connection carries one request and has its own thread, so a handler may block.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::net::sockopt::set_socket_linger;

use super::LOOPBACK;
use super::message::{Reply, Request};

/// Serves on loopback until the test program ends, and returns the server's URL.
pub fn serve(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> String {
    serve_on(LOOPBACK, handler)
}

/// Works as [`serve`] does, on `host`, which must be an address of this network namespace.
pub fn serve_on(host: &str, handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind((host, 0)).expect("a local address");
    let url = format!("http://{}", listener.local_addr().expect("bound"));
    let handler = Arc::new(handler);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handler = Arc::clone(&handler);
            thread::spawn(move || answer_one_request(&stream, &*handler));
        }
    });
    url
}

fn answer_one_request(mut stream: &TcpStream, handler: &dyn Fn(&Request) -> Reply) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let Some(request) = read_request(&mut reader)? else {
        return Ok(());
    };
    match handler(&request) {
        Reply::Bytes(bytes) => stream.write_all(&bytes)?,
        Reply::Hang => {
            // Reading ends when the client closes the connection.
            io::copy(&mut reader, &mut io::sink())?;
        }
        // A socket that may not linger sends a reset when it is closed.
        Reply::Reset => set_socket_linger(stream, Some(Duration::ZERO))?,
    }
    Ok(())
}

/// Returns `None` if the client closes the connection before the headers end.
fn read_request(reader: &mut impl BufRead) -> io::Result<Option<Request>> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Ok(None);
        }
    }
    head.truncate(head.len() - "\r\n".len());

    let mut request = Request { head, body: Vec::new() };
    let body_bytes = request.header("content-length").and_then(|length| length.parse().ok()).unwrap_or(0);
    request.body = vec![0; body_bytes];
    reader.read_exact(&mut request.body)?;
    Ok(Some(request))
}
