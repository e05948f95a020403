//! A store that misbehaves: the request is repeated, or the backup fails and is not listed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree};
use tiptoe_e2e::http::{self, Reply, Request};
use tiptoe_e2e::minio::{Minio, signed_curl};
use tiptoe_e2e::tiptoe::Tiptoe;

/// Answers a request in the store's place. It is given the real store's port, to which it may forward.
type Fault = fn(&Request, u16) -> Reply;

const UPLOAD_FAULTS: [(&str, Fault); 8] = [
    ("cut", |_, _| Reply::Bytes(Vec::new())),
    ("hang", |_, _| Reply::Hang),
    ("throttle", |_, _| Reply::s3_error(503, "SlowDown", "later")),
    ("garbled", |_, _| Reply::new(400, "", "<html>")),
    ("error-in-200", |_, _| Reply::s3_error(200, "InternalError", "oops")),
    ("dropped", |_, _| Reply::new(200, "", "")),
    ("short", store_a_shorter_object),
    ("flipped", flip_a_bit_on_the_way),
];

fn store_a_shorter_object(request: &Request, port: u16) -> Reply {
    let path = request.head.split([' ', '?']).nth(1).unwrap();
    let mut put = signed_curl(&format!("http://127.0.0.1:{port}{path}"));
    put.args(["--request", "PUT", "--data-binary", "short"]).text();
    Reply::new(200, "", "")
}

fn flip_a_bit_on_the_way(request: &Request, port: u16) -> Reply {
    let mut request = request.clone();
    request.body[0] ^= 1;
    Reply::Bytes(request.forward(port))
}

fn lose_the_reply(request: &Request, port: u16) -> Reply {
    request.forward(port);
    Reply::Reset
}

fn cut_the_reply_short(request: &Request, port: u16) -> Reply {
    let answer = request.forward(port);
    Reply::Bytes(answer[..answer.len() - 10].to_vec())
}

/// Says that the listing goes on, and gives no token with which to go on.
fn break_off_the_listing(_request: &Request, _port: u16) -> Reply {
    Reply::new(200, "", "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>")
}

fn reject_conditions(request: &Request, port: u16) -> Reply {
    match request.header("if-none-match") {
        Some(_) => Reply::s3_error(501, "NotImplemented", "a header implies what is not implemented"),
        None => Reply::Bytes(request.forward(port)),
    }
}

fn reject_checksums_and_conditions(request: &Request, port: u16) -> Reply {
    if request.head.contains("x-amz-checksum-") || request.head.contains("\nif-") {
        Reply::s3_error(501, "NotImplemented", "Header 'x-amz-checksum-crc32' is not implemented")
    } else {
        Reply::Bytes(request.forward(port))
    }
}

fn redirect_to_eu_west_2(request: &Request, port: u16) -> Reply {
    if request.head.contains("/eu-west-2/s3/") {
        Reply::Bytes(request.forward(port))
    } else {
        Reply::new(301, "x-amz-bucket-region: eu-west-2\r\n", "")
    }
}

/// Applies `fault` to the first `times` requests that have `method`, and `in_path` in their path.
struct FaultRule {
    method: &'static str,
    in_path: &'static str,
    times: usize,
    fault: Fault,
}

const ALWAYS: usize = usize::MAX;

/// A repository that tiptoe reaches through a proxy that follows a [`FaultRule`].
struct FaultyStore {
    tiptoe: Tiptoe,
    matching_requests: Arc<AtomicUsize>,
}

impl FaultyStore {
    fn start(minio: &Minio, prefix: &str, rule: FaultRule) -> Self {
        let matching_requests = Arc::new(AtomicUsize::new(0));
        let port = minio.port;
        let counter = matching_requests.clone();
        let endpoint = http::serve(move |request| {
            if request.is(rule.method, rule.in_path) && counter.fetch_add(1, Relaxed) < rule.times {
                (rule.fault)(request, port)
            } else {
                Reply::Bytes(request.forward(port))
            }
        });
        let tiptoe = Tiptoe::on_s3(&endpoint, &format!("backups/{prefix}")).env("TIPTOE_S3_TIMEOUT", "3");
        Self { tiptoe, matching_requests }
    }

    fn has_seen_a_retry(&self) -> bool {
        self.matching_requests.load(Relaxed) >= 2
    }
}

#[test]
fn an_upload_that_goes_wrong_once_is_sent_again() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let source = scratch.dir_with_noise("source", 1 << 20);

    for (name, fault) in UPLOAD_FAULTS {
        for checksums in ["when_supported", "when_required"] {
            let name = &format!("{name}-{checksums}");
            let store =
                FaultyStore::start(&minio, name, FaultRule { method: "PUT", in_path: ".pack", times: 1, fault });
            store.tiptoe.env("AWS_REQUEST_CHECKSUM_CALCULATION", checksums).backup(&source).text();
            assert!(store.has_seen_a_retry(), "{name}");

            store.tiptoe.restore(&scratch.path(name)).text();
            assert_same_tree(&source, &scratch.path(name));
        }
    }
}

#[test]
fn a_manifest_gets_past_its_own_earlier_try_and_a_store_that_takes_no_condition() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let source = scratch.dir_with_noise("source", 1000);
    let others: [(&str, Fault); 2] = [("reply-lost", lose_the_reply), ("no-conditions", reject_conditions)];

    for (name, fault) in UPLOAD_FAULTS.into_iter().chain(others) {
        let times = if name == "no-conditions" { ALWAYS } else { 1 };
        let store = FaultyStore::start(&minio, name, FaultRule { method: "PUT", in_path: "only.json", times, fault });
        store.tiptoe.back_up(&source, &["--id=only"]);
        assert!(store.has_seen_a_retry(), "{name}");

        store.tiptoe.restore(&scratch.path(name)).text();
        assert_same_tree(&source, &scratch.path(name));
    }
}

#[test]
fn an_answer_that_only_looks_like_absence_deletes_nothing() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let source = scratch.dir_with_noise("source", 1000);
    let sound = Tiptoe::on_s3(&minio.endpoint, "backups/x");
    sound.back_up(&source, &["--id=only"]);

    let faults: [(&str, Fault); 3] = [
        ("only.json", |_, _| Reply::new(404, "", "")),
        ("backups%2F", |_, _| Reply::s3_error(200, "InternalError", "oops")),
        ("backups%2F", break_off_the_listing),
    ];
    for (in_path, fault) in faults {
        let store = FaultyStore::start(&minio, "x", FaultRule { method: "GET", in_path, times: ALWAYS, fault });
        store.tiptoe.command(&["prune", "--s3-attempts=1"]).outcome().fails(75, &["s3://backups/x/backups/"]);
        sound.command(&["verify", "only"]).text();
    }
}

#[test]
fn an_upload_that_keeps_going_wrong_lists_no_backup() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    // This is more than the buffers hold, so the readers are waiting when the failure comes.
    let source = scratch.dir_with_noise("source", 40 << 20);

    for (name, fault) in UPLOAD_FAULTS {
        let store =
            FaultyStore::start(&minio, name, FaultRule { method: "PUT", in_path: ".pack", times: ALWAYS, fault });
        let outcome = store.tiptoe.backup(&source).args(["--s3-attempts=2", "--part-size=5MiB"]).outcome();
        outcome.fails(75, &["cannot write s3://backups/"]);
        assert_eq!(store.tiptoe.list().len(), 0, "{name}");
    }
}

#[test]
fn a_download_that_is_cut_short_is_fetched_again() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let source = scratch.dir_with_noise("source", 1 << 20);

    for kind in [".pack", ".index", ".json"] {
        let rule = FaultRule { method: "GET", in_path: kind, times: 1, fault: cut_the_reply_short };
        let store = FaultyStore::start(&minio, &kind[1..], rule);
        // The backup goes past the proxy, which keeps its one fault for the restore.
        store.tiptoe.env("AWS_ENDPOINT_URL", &minio.endpoint).backup(&source).text();

        store.tiptoe.restore(&scratch.path(kind)).text();
        assert!(store.has_seen_a_retry());
        assert_same_tree(&source, &scratch.path(kind));
    }
}

#[test]
fn a_store_that_rejects_checksums_and_conditions_gets_the_setting_that_works() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let rule = FaultRule { method: "PUT", in_path: "", times: ALWAYS, fault: reject_checksums_and_conditions };
    let tiptoe = FaultyStore::start(&minio, "x", rule).tiptoe;
    let source = scratch.dir_with_noise("source", 10);

    tiptoe.command(&["check"]).arg(&source).outcome().fails(1, &["AWS_REQUEST_CHECKSUM_CALCULATION=when_required"]);
    tiptoe.env("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required").backup(&source).text();
}

#[test]
fn a_bucket_in_another_region_is_followed() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let rule = FaultRule { method: "", in_path: "", times: ALWAYS, fault: redirect_to_eu_west_2 };
    let tiptoe = FaultyStore::start(&minio, "x", rule).tiptoe;

    tiptoe.backup(&scratch.dir_with_noise("source", 10)).text();
    assert_eq!(tiptoe.list().len(), 1);
}
