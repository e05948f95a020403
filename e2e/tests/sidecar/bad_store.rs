//! A store that misbehaves: the request is repeated, or the backup fails and is not listed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree};
use tiptoe_e2e::http::{self, Reply, Request};
use tiptoe_e2e::minio::{Minio, signed_curl};
use tiptoe_e2e::tiptoe::Tiptoe;

type Fault = fn(&Request, u16) -> Reply;

const UPLOAD_FAULTS: [(&str, Fault); 8] = [
    ("cut", |_, _| Reply::Bytes(Vec::new())),
    ("hang", |_, _| Reply::Hang),
    ("throttle", |_, _| Reply::s3_error(503, "SlowDown", "later")),
    ("garbled", |_, _| Reply::new(400, "", "<html>")),
    ("error-in-200", |_, _| Reply::s3_error(200, "InternalError", "oops")),
    ("dropped", |_, _| Reply::new(200, "", "")),
    ("short", |request, port| {
        let path = request.head.split([' ', '?']).nth(1).unwrap();
        let mut put = signed_curl(&format!("http://127.0.0.1:{port}{path}"));
        put.args(["--request", "PUT", "--data-binary", "short"]).text();
        Reply::new(200, "", "")
    }),
    ("flipped", |request, port| {
        let mut request = request.clone();
        request.body[0] ^= 1;
        Reply::Bytes(request.forward(port))
    }),
];

/// Applies `fault` to the first `times` matching requests.
fn faulty(
    minio: &Minio,
    prefix: &str,
    matching: [&'static str; 2],
    times: usize,
    fault: Fault,
) -> (Tiptoe, Arc<AtomicUsize>) {
    let (seen, port) = (Arc::new(AtomicUsize::new(0)), minio.port);
    let counter = seen.clone();
    let endpoint = http::serve(move |request| {
        match request.is(matching[0], matching[1]) && counter.fetch_add(1, Relaxed) < times {
            true => fault(request, port),
            false => Reply::Bytes(request.forward(port)),
        }
    });
    (Tiptoe::on_s3(&endpoint, &format!("backups/{prefix}")).env("TIPTOE_S3_TIMEOUT", "3"), seen)
}

#[test]
fn an_upload_that_goes_wrong_once_is_sent_again() {
    let (scratch, minio) = (Scratch::default(), Minio::start(None));
    let source = scratch.dir_with_noise("source", 1 << 20);
    for (name, fault) in UPLOAD_FAULTS {
        for checksums in ["when_supported", "when_required"] {
            let name = &format!("{name}-{checksums}");
            let (tiptoe, seen) = faulty(&minio, name, ["PUT", ".pack"], 1, fault);
            tiptoe.env("AWS_REQUEST_CHECKSUM_CALCULATION", checksums).backup(&source).text();
            assert!(seen.load(Relaxed) >= 2, "{name}");
            tiptoe.restore(&scratch.path(name)).text();
            assert_same_tree(&source, &scratch.path(name));
        }
    }
}

#[test]
fn a_manifest_gets_past_its_own_earlier_try_and_a_store_that_takes_no_condition() {
    let (scratch, minio) = (Scratch::default(), Minio::start(None));
    let source = scratch.dir_with_noise("source", 1000);
    let others: [(&str, Fault); 2] = [
        ("reply-lost", |request, port| {
            request.forward(port);
            Reply::Reset
        }),
        ("no-conditions", |request, port| match request.header("if-none-match") {
            Some(_) => Reply::s3_error(501, "NotImplemented", "a header implies what is not implemented"),
            None => Reply::Bytes(request.forward(port)),
        }),
    ];
    for (name, fault) in UPLOAD_FAULTS.into_iter().chain(others) {
        let times = if name == "no-conditions" { usize::MAX } else { 1 };
        let (tiptoe, seen) = faulty(&minio, name, ["PUT", "only.json"], times, fault);
        tiptoe.back_up(&source, &["--id=only"]);
        assert!(seen.load(Relaxed) >= 2, "{name}");
        tiptoe.restore(&scratch.path(name)).text();
        assert_same_tree(&source, &scratch.path(name));
    }
}

#[test]
fn an_answer_that_only_looks_like_absence_deletes_nothing() {
    let (scratch, minio) = (Scratch::default(), Minio::start(None));
    let (source, sound) = (scratch.dir_with_noise("source", 1000), Tiptoe::on_s3(&minio.endpoint, "backups/x"));
    sound.back_up(&source, &["--id=only"]);
    let faults: [(&str, Fault); 3] = [
        ("only.json", |_, _| Reply::new(404, "", "")),
        ("backups%2F", |_, _| Reply::s3_error(200, "InternalError", "oops")),
        ("backups%2F", |_, _| {
            Reply::new(200, "", "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>")
        }),
    ];
    for (in_path, fault) in faults {
        let (tiptoe, _) = faulty(&minio, "x", ["GET", in_path], usize::MAX, fault);
        tiptoe.command(&["prune", "--s3-attempts=1"]).outcome().fails(75, &["s3://backups/x/backups/"]);
        sound.command(&["verify", "only"]).text();
    }
}

#[test]
fn an_upload_that_keeps_going_wrong_lists_no_backup() {
    let (scratch, minio) = (Scratch::default(), Minio::start(None));
    // More than the buffers hold, so the readers are waiting when the failure comes.
    let source = scratch.dir_with_noise("source", 40 << 20);
    for (name, fault) in UPLOAD_FAULTS {
        let (tiptoe, _) = faulty(&minio, name, ["PUT", ".pack"], usize::MAX, fault);
        tiptoe
            .backup(&source)
            .args(["--s3-attempts=2", "--part-size=5MiB"])
            .outcome()
            .fails(75, &["cannot write s3://backups/"]);
        assert_eq!(tiptoe.list().len(), 0, "{name}");
    }
}

#[test]
fn a_download_that_is_cut_short_is_fetched_again() {
    let (scratch, minio) = (Scratch::default(), Minio::start(None));
    let source = scratch.dir_with_noise("source", 1 << 20);
    let truncate: Fault = |request, port| {
        let answer = request.forward(port);
        Reply::Bytes(answer[..answer.len() - 10].to_vec())
    };
    for kind in [".pack", ".index", ".json"] {
        let (tiptoe, seen) = faulty(&minio, &kind[1..], ["GET", kind], 1, truncate);
        tiptoe.env("AWS_ENDPOINT_URL", &minio.endpoint).backup(&source).text();
        tiptoe.restore(&scratch.path(kind)).text();
        assert!(seen.load(Relaxed) >= 2);
        assert_same_tree(&source, &scratch.path(kind));
    }
}

#[test]
fn a_store_that_rejects_checksums_and_conditions_gets_the_setting_that_works() {
    let (scratch, minio) = (Scratch::default(), Minio::start(None));
    let picky: Fault = |request, port| match request.head.contains("x-amz-checksum-") || request.head.contains("\nif-")
    {
        true => Reply::s3_error(501, "NotImplemented", "Header 'x-amz-checksum-crc32' is not implemented"),
        false => Reply::Bytes(request.forward(port)),
    };
    let ((tiptoe, _), source) =
        (faulty(&minio, "x", ["PUT", ""], usize::MAX, picky), scratch.dir_with_noise("source", 10));
    tiptoe.command(&["check"]).arg(&source).outcome().fails(1, &["AWS_REQUEST_CHECKSUM_CALCULATION=when_required"]);
    tiptoe.env("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required").backup(&source).text();
}

#[test]
fn a_bucket_in_another_region_is_followed() {
    let (scratch, minio) = (Scratch::default(), Minio::start(None));
    let elsewhere: Fault = |request, port| match request.head.contains("/eu-west-2/s3/") {
        true => Reply::Bytes(request.forward(port)),
        false => Reply::new(301, "x-amz-bucket-region: eu-west-2\r\n", ""),
    };
    let (tiptoe, _) = faulty(&minio, "x", ["", ""], usize::MAX, elsewhere);
    tiptoe.backup(&scratch.dir_with_noise("source", 10)).text();
    assert_eq!(tiptoe.list().len(), 1);
}
