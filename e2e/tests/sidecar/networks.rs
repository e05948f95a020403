//! The ways to a store that companies have: proxies, self-signed certificates, single sign-on and assumed roles.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::thread;

use serde_json::json;
use tiptoe_e2e::certificates::Authority;
use tiptoe_e2e::command::{Run, free_port};
use tiptoe_e2e::files::{Scratch, assert_same_tree};
use tiptoe_e2e::hop::{Hop, access_denied};
use tiptoe_e2e::http::{self, Reply};
use tiptoe_e2e::minio::{ACCESS_KEY, Minio, TemporaryKeys};
use tiptoe_e2e::tiptoe::Tiptoe;

/// This is `user:hunter2` as a proxy's client sends it.
const PROXY_LOGIN: &str = "Basic dXNlcjpodW50ZXIy";

/// Backs a directory up and restores it.
#[track_caller]
fn assert_round_trip(tiptoe: &Tiptoe) {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 3 << 20);
    tiptoe.back_up(&source, &["--type=full"]);
    tiptoe.restore(&scratch.path("restored")).text();
    assert_same_tree(&source, &scratch.path("restored"));
}

/// Starts a proxy that answers every CONNECT with a tunnel to `port`, if it has the login. Returns its address.
fn serve_tunnels(port: u16) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || tunnel(&client, port));
        }
    });
    address
}

fn tunnel(mut client: &TcpStream, port: u16) -> io::Result<()> {
    let head: Vec<_> =
        BufReader::new(client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    if !head[0].starts_with("CONNECT ") || !head.iter().any(|line| line.ends_with(PROXY_LOGIN)) {
        return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
    }
    let server = TcpStream::connect(("127.0.0.1", port))?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let copy =
        |mut from: &TcpStream, mut to: &TcpStream| io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write));
    thread::scope(|scope| {
        scope.spawn(|| copy(client, &server));
        copy(&server, client)
    })
}

#[test]
fn https_goes_through_a_proxys_tunnel() {
    let scratch = Scratch::default();
    let authority = Authority::new(&scratch.path("ca"));
    let minio = Minio::start(Some(&authority));
    let proxy = serve_tunnels(minio.port);
    // Nothing listens at this endpoint, so only the proxy leads to the store.
    let tiptoe = Tiptoe::on_s3(&format!("https://127.0.0.1:{}", free_port()), "backups");
    let tiptoe = tiptoe.env("AWS_CA_BUNDLE", &authority.certificate);
    assert_round_trip(&tiptoe.env("HTTPS_PROXY", format!("http://user:hunter2@{proxy}")));

    let wrong_login = tiptoe.env("https_proxy", format!("http://user:hunter3@{proxy}"));
    let refused = wrong_login.command(&["list"]).outcome().fails(1, &["check the login in HTTPS_PROXY"]);
    assert!(!refused.stderr.contains("hunter3"));
}

#[test]
fn http_goes_through_a_proxy_but_for_the_hosts_in_no_proxy() {
    let minio = Minio::start(None);
    let proxy = Hop::to(minio.port);
    let tiptoe = Tiptoe::on_s3(&format!("http://127.0.0.1:{}", free_port()), "backups").env("HTTP_PROXY", &proxy.url);
    assert_round_trip(&tiptoe);

    proxy.take_traffic();
    let direct = tiptoe.env("AWS_ENDPOINT_URL", &minio.endpoint).env("NO_PROXY", "example.com, 127.0.0.0/8");
    assert_eq!(direct.list().len(), 1);
    assert_eq!(proxy.take_traffic().requests, 0);
}

#[test]
fn a_self_signed_certificate_is_accepted_where_curl_accepts_it() {
    let scratch = Scratch::default();
    let other = Authority::new(&scratch.path("other"));
    let mut minio = Minio::start(None);
    for (openssl_options, is_accepted) in [
        (&[][..], true),
        (&["-addext", "subjectAltName=IP:127.0.0.1"], true),
        (&["-addext", "subjectAltName=DNS:elsewhere.example.com"], false),
    ] {
        let certificate;
        (minio, certificate) = minio.restart_self_signed(openssl_options);
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--noproxy", "*", &minio.endpoint, "--cacert"]).arg(&certificate);
        assert_eq!(curl.outcome().code == Some(0), is_accepted, "curl, with {openssl_options:?}");

        let tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups");
        let refusal = ["invalid peer certificate"];
        tiptoe.env("AWS_CA_BUNDLE", &other.certificate).command(&["list"]).outcome().fails(1, &refusal);
        let trusting = tiptoe.env("AWS_CA_BUNDLE", &certificate);
        if is_accepted {
            assert_round_trip(&trusting);
        } else {
            trusting.command(&["list"]).outcome().fails(1, &refusal);
        }
    }
}

#[test]
fn the_token_that_aws_sso_login_leaves_gives_credentials() {
    let home = Scratch::default();
    let minio = Minio::start(None);
    let keys = TemporaryKeys::from(&minio.endpoint);
    let credentials = json!({"roleCredentials": {"accessKeyId": keys.id, "secretAccessKey": keys.secret, "sessionToken": keys.token}});
    let portal = http::serve(move |request| match request.header("x-amz-sso_bearer_token") {
        Some("signed-in") => Reply::new(200, "", &credentials.to_string()),
        _ => Reply::new(401, "", ""),
    });
    fs::create_dir_all(home.path(".aws/sso/cache")).unwrap();
    let profile = "[default]\nsso_session = work\nsso_account_id = 123456789012\nsso_role_name = Backups\n";
    let session = format!("[sso-session work]\nsso_region = us-east-1\nsso_start_url = {portal}\n");
    fs::write(home.path(".aws/config"), profile.to_owned() + &session).unwrap();
    // The token's file is named by the hash of the session's name.
    let hash = Command::new("sha1sum").with_input("work").ok().stdout;
    let sign_in_until = |expiry: &str| {
        let token = json!({"accessToken": "signed-in", "expiresAt": expiry});
        fs::write(home.path(&format!(".aws/sso/cache/{}.json", &hash[..40])), token.to_string()).unwrap();
    };

    let tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups").without(&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]);
    let tiptoe = tiptoe.env("HOME", home.path("")).env("AWS_ENDPOINT_URL_SSO", &portal);
    sign_in_until("2999-01-01T00:00:00Z");
    assert_round_trip(&tiptoe);
    sign_in_until("2020-01-01T00:00:00Z");
    tiptoe.command(&["list", "--s3-attempts=1"]).outcome().fails(1, &["aws sso login"]);
}

#[test]
fn a_role_beside_keys_is_assumed() {
    let minio = Minio::start(None);
    let hop = Hop::to(minio.port);
    // The keys themselves are good for nothing but assuming the role.
    hop.interfere(|request| {
        let is_assuming = request.body.starts_with(b"Action=AssumeRole&");
        (request.is_signed_by(ACCESS_KEY) && !is_assuming).then(access_denied)
    });
    let tiptoe = Tiptoe::on_s3(&hop.url, "backups");
    tiptoe.command(&["list"]).outcome().fails(1, &["AccessDenied"]);
    let with_role = tiptoe.env("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/backups");
    assert_round_trip(&with_role);
    let with_wrong_keys = with_role.env("AWS_SECRET_ACCESS_KEY", "wrong");
    with_wrong_keys.command(&["list", "--s3-attempts=1"]).outcome().fails(1, &["cannot assume AWS_ROLE_ARN"]);
}

#[test]
fn a_store_may_send_the_whole_objects_checksum_with_a_range() {
    let minio = Minio::start(None);
    let hop = Hop::to(minio.port);
    let port = minio.port;
    let add_checksum_if = |is_ranged: bool| {
        hop.interfere(move |request| {
            if !request.is("GET", "")
                || request.is("GET", "list-type")
                || request.header("range").is_some() != is_ranged
            {
                return None;
            }
            let mut answer = request.forward(port);
            let first_header = answer.iter().position(|byte| *byte == b'\n')? + 1;
            answer.splice(first_header..first_header, *b"x-amz-checksum-crc64nvme: AAAAAAAAAAA=\r\n");
            Some(Reply::Bytes(answer))
        });
    };
    let tiptoe = Tiptoe::on_s3(&hop.url, "backups");
    add_checksum_if(true);
    assert_round_trip(&tiptoe);

    add_checksum_if(false);
    tiptoe.command(&["list", "--s3-attempts=1"]).outcome().fails(75, &["checksum"]);
    assert_eq!(tiptoe.env("AWS_RESPONSE_CHECKSUM_VALIDATION", "when_required").list().len(), 1);
}
