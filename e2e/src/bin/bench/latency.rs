//! A relay in front of an S3 server that holds each request back for a while, as a network would.
//!
//! It keeps connections open and streams bodies, so it adds little else. It counts what is read of backups, WAL aside.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

const METHODS: [&str; 5] = ["GET /", "PUT /", "HEAD /", "POST /", "DELETE /"];
const BUFFER_BYTES: usize = 256 << 10;

pub struct SlowLink {
    pub url: String,
    backup_bytes: Arc<AtomicU64>,
}

impl SlowLink {
    /// Starts a relay to the server at `port` on loopback. It serves until the program ends.
    pub fn to(port: u16, latency: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
        let url = format!("http://{}", listener.local_addr().expect("it is bound"));
        let backup_bytes = Arc::<AtomicU64>::default();
        let counter = Arc::clone(&backup_bytes);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let counter = Arc::clone(&counter);
                thread::spawn(move || relay(&client, port, latency, &counter));
            }
        });
        Self { url, backup_bytes }
    }

    /// Returns how much of backups' packs and indexes has been read since the last call.
    pub fn take_backup_bytes(&self) -> f64 {
        self.backup_bytes.swap(0, Relaxed) as f64
    }
}

fn relay(client: &TcpStream, port: u16, latency: Duration, backup_bytes: &AtomicU64) -> io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", port))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let is_reading_backup = AtomicBool::new(false);
    let delay_request = |bytes: &[u8]| {
        if METHODS.iter().any(|method| bytes.starts_with(method.as_bytes())) {
            let request_line = String::from_utf8_lossy(bytes.split(|byte| *byte == b'\r').next().unwrap_or_default());
            is_reading_backup.store(request_line.starts_with("GET") && request_line.contains("/data/"), Relaxed);
            thread::sleep(latency);
        }
    };
    let count_answer = |bytes: &[u8]| {
        if is_reading_backup.load(Relaxed) {
            backup_bytes.fetch_add(bytes.len() as u64, Relaxed);
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| pass_on(client, &server, delay_request));
        pass_on(&server, client, count_answer);
    });
    Ok(())
}

/// Copies until either side closes, and shows `inspect` each read before it is passed on.
fn pass_on(mut from: &TcpStream, mut to: &TcpStream, inspect: impl Fn(&[u8])) {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let Ok(read_bytes @ 1..) = from.read(&mut buffer) {
        inspect(&buffer[..read_bytes]);
        if to.write_all(&buffer[..read_bytes]).is_err() {
            break;
        }
    }
    to.shutdown(Shutdown::Both).ok();
}
