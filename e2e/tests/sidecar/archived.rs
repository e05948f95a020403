//! Objects that a lifecycle rule has moved to Glacier are named before a restore writes anything.

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree};
use tiptoe_e2e::hop::Hop;
use tiptoe_e2e::http::Reply;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::tiptoe::Tiptoe;

/// Has listings show `key` in the class GLACIER, and has reads of it refused unless it is thawed.
fn archive(hop: &Hop, minio: &Minio, key: &str, is_thawed: bool) {
    let port = minio.port;
    let key = key.to_owned();
    hop.interfere(move |request| {
        if request.is("GET", "list-type") {
            let answer = String::from_utf8(request.forward(port)).unwrap();
            let (before, after) = answer.split_once(&key)?;
            // The blank keeps the answer's length.
            let after = after.replacen(">STANDARD</StorageClass>", ">GLACIER</StorageClass> ", 1);
            return Some(Reply::Bytes(format!("{before}{key}{after}").into()));
        }
        let refusal = "The operation is not valid for the object's storage class";
        (request.is("GET", &key) && !is_thawed).then(|| Reply::s3_error(403, "InvalidObjectState", refusal))
    });
}

#[test]
fn an_archived_pack_stops_only_the_backups_that_need_it_and_only_until_it_is_thawed() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let hop = Hop::to(minio.port);
    let tiptoe = Tiptoe::on_s3(&hop.url, "backups");
    let source = scratch.dir_with_noise("source", 1 << 20);
    tiptoe.back_up(&source, &["--id=old"]);
    let pack = minio.keys().into_iter().find(|key| key.ends_with(".pack")).unwrap();
    tiptoe.back_up(&source, &["--id=new", "--type=full"]);

    archive(&hop, &minio, &pack, false);
    let restored = scratch.path("restored");
    let refused = tiptoe.restore(&restored).arg("--backup=old").outcome().fails(1, &[&pack, "restore-object"]);
    assert_eq!(refused.last_json()["reason"], "ObjectArchived");
    assert!(!restored.exists());
    for depth in ["--quick", "--deep"] {
        let verified = tiptoe.command(&["verify", depth]).outcome().fails(1, &["old"]).stdout;
        assert!(verified.contains(&pack) && verified.contains("ok       new"), "{verified}");
    }

    archive(&hop, &minio, &pack, true);
    tiptoe.command(&["verify", "--quick"]).text();
    tiptoe.restore(&restored).arg("--backup=old").text();
    assert_same_tree(&source, &restored);
}
