//! An S3 server that throws packs away, and so costs next to nothing. A backup to it shows tiptoe's own cost.
//!
//! It keeps every other object, and the size of each pack, since a backup reads its leases and lists what it has stored.

use std::collections::BTreeMap;
use std::sync::Mutex;

use tiptoe_e2e::http::{self, Reply, Request};

const LAST_MODIFIED: &str = "2026-01-01T00:00:00Z";

struct SunkObject {
    bytes: usize,
    /// This is empty for a pack.
    body: Vec<u8>,
}

/// Starts a server with one empty bucket, which serves until the program ends. Returns its URL.
pub fn start() -> String {
    let objects = Mutex::new(BTreeMap::new());
    http::serve(move |request| answer(request, &mut objects.lock().expect("no panic holds this lock")))
}

fn answer(request: &Request, objects: &mut BTreeMap<String, SunkObject>) -> Reply {
    let key = request.path().splitn(3, '/').nth(2).unwrap_or_default();
    if request.is("PUT", "") {
        let body = if key.ends_with(".pack") { Vec::new() } else { request.body.clone() };
        objects.insert(key.to_owned(), SunkObject { bytes: request.body.len(), body });
        Reply::new(200, "", "")
    } else if request.is("DELETE", "") {
        objects.remove(key);
        Reply::new(204, "", "")
    } else if request.is("GET", "list-type=2") {
        list(request, objects)
    } else if let Some(object) = objects.get(key) {
        let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", object.bytes);
        let body: &[u8] = if request.is("HEAD", "") { &[] } else { &object.body };
        Reply::Bytes([head.as_bytes(), body].concat())
    } else {
        Reply::s3_error(404, "NoSuchKey", "")
    }
}

/// Gives every key with the request's prefix, on one page.
fn list(request: &Request, objects: &BTreeMap<String, SunkObject>) -> Reply {
    let mut parameters = request.head.split([' ', '?', '&']);
    let prefix = parameters.find_map(|word| word.strip_prefix("prefix=")).unwrap_or_default().replace("%2F", "/");
    let mut contents = String::new();
    for (key, object) in objects.iter().filter(|(key, _)| key.starts_with(&prefix)) {
        let fields =
            format!("<Key>{key}</Key><Size>{}</Size><LastModified>{LAST_MODIFIED}</LastModified>", object.bytes);
        contents += &format!("<Contents>{fields}</Contents>");
    }
    Reply::new(200, "", &format!("<ListBucketResult><IsTruncated>false</IsTruncated>{contents}</ListBucketResult>"))
}
