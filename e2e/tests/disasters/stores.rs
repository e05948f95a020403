//! One conformance suite for every kind of store, and backups and copies on Azure and Google Cloud.

use std::sync::Arc;

use tiptoe::host::io::buffer::AlignedBuf;
use tiptoe::store::{self, ObjectClass, RANGE_SLACK_BYTES, ScanRequest, Store, StoreOptions, WriteOutcome, s3};
use tiptoe_e2e::clouds::{AZURE_ACCOUNT, AZURE_KEY, Azurite, GOOGLE_TOKEN, GoogleStandIn, azure_token};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, noise};
use tiptoe_e2e::http::{self, Reply};
use tiptoe_e2e::minio::{ACCESS_KEY, Minio, SECRET_KEY};
use tiptoe_e2e::other_stores::OtherStore;

use crate::{Site, copy_to};

fn conforms(store: &Arc<dyn Store>) {
    let keys =
        |prefix| store.list(prefix).unwrap().into_iter().map(|object| (object.key, object.bytes)).collect::<Vec<_>>();
    assert_eq!((store.get("a/b", 10), keys("a/")), (Ok(None), vec![]));

    let body = noise(7, 300_001);
    for (key, body) in [("a/c/d", &body[..5]), ("a/b", &body[..1]), ("a/b", &body[..]), ("ab", &[]), ("a/e +%é", &[])]
    {
        store.put(key, body.to_vec().into(), ObjectClass::Data).unwrap();
    }
    assert_eq!(keys("a/"), [("a/b".into(), 300_001), ("a/c/d".into(), 5), ("a/e +%é".into(), 0)]);
    assert_eq!(store.get("a/b", 300_001).unwrap().as_ref(), Some(&body));
    assert_eq!(store.get("ab", 0), Ok(Some(vec![])));
    assert!(store.get("a/b", 300_000).unwrap_err().message.contains("longer than"));

    let mut buffer = AlignedBuf::new(body.len() + RANGE_SLACK_BYTES);
    for (offset, len) in [(0, 300_001), (1, 1), (8191, 200_000), (300_000, 1)] {
        assert_eq!(store.get_range("a/b", offset as u64, len, &mut buffer).unwrap(), &body[offset..][..len]);
    }
    for (key, offset, cause) in
        [("a/b", 300_000, "shorter"), ("a/b", 400_000, "shorter"), ("absent", 0, "does not exist")]
    {
        assert!(store.get_range(key, offset, 2, &mut buffer).unwrap_err().message.contains(cause), "{key} at {offset}");
    }

    store.delete("a/b").and_then(|()| store.delete("a/b")).unwrap();
    assert_eq!(store.get("a/b", 10), Ok(None));

    assert_eq!(store.put_if_absent("a/b", "first".into()), Ok(WriteOutcome::Written));
    assert_eq!(store.put_if_absent("a/b", "second".into()), Ok(WriteOutcome::KeyTaken));
    assert_eq!((store.get("a/b", 10), keys("partial/")), (Ok(Some(b"first".into())), vec![]));

    // More than one page of an S3 listing.
    (0..1005).for_each(|n| store.put(&format!("many/{n:04}"), Default::default(), ObjectClass::Metadata).unwrap());
    assert_eq!(keys("many/").len(), 1005);
    for (after, first) in [("many/0002", "many/0003"), ("many/1002x", "many/1003")] {
        let scanned: Vec<_> = store.scan(ScanRequest::under("many/").after(after).in_pages_of(1)).take(2).collect();
        assert_eq!((scanned[0].as_ref().unwrap().key.as_str(), scanned.len()), (first, 2));
    }
    assert_eq!(store.folders("a/"), Ok(vec!["c".to_owned()]));

    store.delete_all(&["many/0000", "many/0001", "many/absent"].map(String::from)).unwrap();
    assert_eq!(keys("many/")[0].0, "many/0002");
}

#[test]
fn a_directory_conforms() {
    let scratch = Scratch::default();
    conforms(&store::open(&store::Location::Directory(scratch.path("new/repo")), &StoreOptions::default()).unwrap());
}

fn open_bucket(endpoint: &str) -> Arc<dyn Store> {
    let keys = Some(s3::S3Credentials::new(ACCESS_KEY, SECRET_KEY, None, None, "test"));
    let options = StoreOptions { endpoint: Some(endpoint.to_owned()), keys, ..StoreOptions::default() };
    store::open(&"s3://backups/some/prefix".parse().unwrap(), &options).unwrap()
}

#[test]
fn a_bucket_conforms() {
    let minio = Minio::start(None);
    conforms(&open_bucket(&minio.endpoint));
}

#[test]
fn seaweedfs_conforms_and_its_emptied_folders_hide_nothing() {
    let seaweedfs = OtherStore::seaweedfs();
    let endpoint = format!("http://127.0.0.1:{}", seaweedfs.port);
    let store = open_bucket(&endpoint);
    conforms(&store);

    let keys: Vec<_> = (0..1100).map(|number| format!("log/one/{number:04}/piece")).collect();
    for key in &keys {
        store.put_unconfirmed(key, Default::default(), ObjectClass::Metadata).unwrap();
    }
    // A few emptied folders hide the end of a long listing, and more than a page of them hide all of it.
    for deleted in [0..5, 5..1050] {
        store.delete_all(&keys[deleted.clone()]).unwrap();
        let listed = |request| -> Vec<_> { open_bucket(&endpoint).scan(request).map(|o| o.unwrap().key).collect() };
        assert_eq!(listed(ScanRequest::under("log/")), keys[deleted.end..]);
        assert_eq!(listed(ScanRequest::under("log/").after("log/one/1090/a")), keys[1090..]);
        assert_eq!(listed(ScanRequest::under("log/").after(&keys[1090])), keys[1091..]);
        assert_eq!(store.folders("log/"), Ok(vec!["one".to_owned()]));
    }
}

fn options_with(variables: Vec<(&'static str, String)>) -> StoreOptions {
    let look_up = move |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.clone());
    StoreOptions { variables: Arc::new(look_up), ..StoreOptions::default() }
}

#[test]
fn azure_conforms() {
    let azurite = Azurite::start();
    let connection = format!("AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY};BlobEndpoint={};", azurite.endpoint);
    let options = options_with(vec![("AZURE_STORAGE_CONNECTION_STRING", connection)]);
    let options = StoreOptions { ca_file: Some(azurite.ca_file.clone()), ..options };
    conforms(&store::open(&"az://backups/some/prefix".parse().unwrap(), &options).unwrap());
}

#[test]
fn google_cloud_conforms() {
    let google = GoogleStandIn::start();
    // An emulator is sent no real token, so this puts in the one that the stand-in asks for.
    let port = google.endpoint.rsplit(':').next().unwrap().parse().unwrap();
    let emulator = http::serve(move |request| {
        let head = request.head.replace("Bearer emulator", &format!("Bearer {GOOGLE_TOKEN}"));
        Reply::Bytes(http::Request { head, body: request.body.clone() }.forward(port))
    });
    let options = options_with(vec![("STORAGE_EMULATOR_HOST", emulator)]);
    conforms(&store::open(&"gs://backups/some/prefix".parse().unwrap(), &options).unwrap());
}

#[test]
fn a_pods_identity_backs_up_to_azure_and_a_copy_on_google_cloud_restores() {
    let (azurite, google) = (Azurite::start(), GoogleStandIn::start());
    let mut site = Site::new(azurite.tiptoe("backups/orders").without(&["AZURE_STORAGE_KEY"]));
    let token_file = site.scratch.path("token");
    std::fs::write(&token_file, "from-the-kubelet").unwrap();
    let entra = http::serve(|request| {
        let is_proven = String::from_utf8_lossy(&request.body).contains("client_assertion=from-the-kubelet");
        assert!(request.is("POST", "/tenant/oauth2/v2.0/token") && is_proven);
        Reply::new(200, "", &serde_json::json!({"access_token": azure_token(), "expires_in": 3600}).to_string())
    });
    site.tiptoe = site.tiptoe.env("AZURE_FEDERATED_TOKEN_FILE", token_file).envs([
        ("AZURE_CLIENT_ID", "client"),
        ("AZURE_TENANT_ID", "tenant"),
        ("AZURE_AUTHORITY_HOST", &entra),
    ]);
    site.encrypt();

    let mut shipper = site.start_shipping();
    site.back_up(&["--keep-last=1"]);
    site.ship_words(&mut shipper, &["a", "b"]);
    assert_eq!(site.rows_from(&site.tiptoe, &[]), "a,b");
    assert_eq!(site.tiptoe.ids().len(), 1);

    copy_to(&site.tiptoe.envs(google.variables()), "gs://backups/far", &[]);
    let copy = site.with_key(&google.tiptoe("backups/far"));
    assert_eq!(site.rows_from(&copy, &[]), "a,b");
    copy.command(&["verify"]).text();
}

#[test]
fn a_backup_on_google_cloud_restores_from_its_copy_on_azure() {
    let (azurite, google) = (Azurite::start(), GoogleStandIn::start());
    let site = Site::new(google.tiptoe("backups"));
    let mut shipper = site.start_shipping();
    site.ship_words(&mut shipper, &["a"]);
    let to_azure = site.tiptoe.env("TIPTOE_COPY_AWS_CA_BUNDLE", &azurite.ca_file).envs([
        ("TIPTOE_COPY_AZURE_STORAGE_ACCOUNT", AZURE_ACCOUNT),
        ("TIPTOE_COPY_AZURE_STORAGE_KEY", AZURE_KEY),
        ("TIPTOE_COPY_AZURE_STORAGE_ENDPOINT", &azurite.endpoint),
    ]);
    copy_to(&to_azure, "az://backups/far", &[]);
    assert_eq!(site.rows_from(&azurite.tiptoe("backups/far"), &[]), "a");
}

#[test]
fn mistakes_on_azure_are_named_and_no_key_is_shown() {
    let azurite = Azurite::start();
    let tiptoe = azurite.tiptoe("backups");
    let wrong_key = "d3Jvbmcta2V5";
    for (mistaken, words) in [
        (azurite.tiptoe("absent"), "create the container"),
        (tiptoe.env("AZURE_STORAGE_KEY", wrong_key), "check the key or the identity"),
        (tiptoe.env("AZURE_STORAGE_KEY", "not base64!"), "in base64"),
        (tiptoe.without(&["AZURE_STORAGE_ACCOUNT"]), "AZURE_STORAGE_ACCOUNT"),
        (tiptoe.without(&["AZURE_STORAGE_KEY"]), "unless the pod has an identity"),
        (
            tiptoe
                .without(&["AZURE_STORAGE_KEY"])
                .env("AZURE_STORAGE_SAS_TOKEN", format!("sv=2023-11-03&sig={wrong_key}")),
            "check the key",
        ),
        (tiptoe.without(&["AWS_CA_BUNDLE"]), "certificate"),
    ] {
        let outcome = mistaken.command(&["list"]).outcome().fails(1, &[words]);
        assert!(!outcome.stderr.contains(wrong_key) && !outcome.stderr.contains("not base64!"), "{}", outcome.stderr);
    }
}
