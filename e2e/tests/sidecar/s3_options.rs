//! S3 as people have it: private CAs, storage classes, encryption, and credentials without keys.

use std::fs;

use serde_json::json;
use tiptoe_e2e::certificates::Authority;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree};
use tiptoe_e2e::http::{self, Reply};
use tiptoe_e2e::minio::{ACCESS_KEY, KMS_KEY, Minio, SECRET_KEY};
use tiptoe_e2e::tiptoe::Tiptoe;

struct ServerSideEncryption {
    prefix: &'static str,
    option: [&'static str; 2],
    /// What the store then says of each object.
    in_headers: &'static str,
}

#[test]
fn a_private_ca_a_storage_class_and_server_side_encryption() {
    let scratch = Scratch::default();
    let authority = Authority::new(&scratch.path("ca"));
    let source = scratch.dir_with_noise("source", 1 << 20);
    let minio = Minio::start(Some(&authority));

    let untrusting = Tiptoe::on_s3(&format!("127.0.0.1:{}/", minio.port), "backups");
    untrusting.backup(&source).outcome().fails(1, &["invalid peer certificate", "AWS_CA_BUNDLE"]);
    untrusting.env("AWS_CA_BUNDLE", source.join("noise")).backup(&source).outcome().fails(1, &["it holds none", "PEM"]);

    let tiptoe =
        untrusting.env("AWS_CA_BUNDLE", &authority.certificate).env("AWS_SECRET_ACCESS_KEY", format!("{SECRET_KEY}\n"));
    tiptoe.backup(&source).arg("--s3-storage-class=GLACIER").outcome().fails(1, &["thawing", "GLACIER_IR"]);

    let encryptions = [
        ServerSideEncryption { prefix: "aes", option: ["--s3-sse", "AES256"], in_headers: "AES256" },
        ServerSideEncryption { prefix: "kms", option: ["--s3-kms-key-id", KMS_KEY], in_headers: "aws:kms" },
    ];
    for ServerSideEncryption { prefix, option, in_headers } in encryptions {
        let tiptoe = tiptoe.env("TIPTOE_REPO", format!("s3://backups/{prefix}/"));
        tiptoe.backup(&source).args(option).arg("--s3-storage-class=reduced_redundancy").text();
        let keys: Vec<_> = minio.keys().into_iter().filter(|key| key.starts_with(prefix)).collect();
        assert!(keys.iter().any(|key| key.ends_with(".pack")), "{keys:?}");
        for key in keys {
            let headers = minio.curl(&format!("backups/{key}")).arg("--head").text();
            assert!(headers.contains(in_headers), "{key}: {headers}");
            assert_eq!(headers.contains("REDUCED_REDUNDANCY"), key.ends_with(".pack"), "{key}: {headers}");
        }

        tiptoe.restore(&scratch.path(prefix)).text();
        assert_same_tree(&source, &scratch.path(prefix));
    }
}

/// Stands in for both STS and the Pod Identity agent, and gives keys for the token `projected`. Returns its URL.
fn serve_credentials(minio: &Minio) -> String {
    // The keys are real temporary ones from MinIO, so that the session token is checked too.
    let assume =
        ["--aws-sigv4", "aws:amz:us-east-1:sts", "--data", "Action=AssumeRole&Version=2011-06-15&DurationSeconds=3600"];
    let xml = minio.curl("").args(assume).text();
    let field = |name: &str| xml.split(&format!("<{name}>")).nth(1).unwrap().split('<').next().unwrap().to_owned();
    let for_pod_identity = json!({
        "AccessKeyId": field("AccessKeyId"), "SecretAccessKey": field("SecretAccessKey"),
        "Token": field("SessionToken"), "Expiration": field("Expiration"),
    });
    let for_irsa = xml
        .replace("AssumeRoleRes", "AssumeRoleWithWebIdentityRes")
        .replace("<Arn>", "<Arn>arn:aws:sts::123456789012:assumed-role/backup/x");

    http::serve(move |request| {
        if request.header("authorization") == Some("projected") {
            Reply::new(200, "", &for_pod_identity.to_string())
        } else if String::from_utf8_lossy(&request.body).contains("WebIdentityToken=projected") {
            Reply::new(200, "", &for_irsa)
        } else {
            Reply::new(403, "", "")
        }
    })
}

#[test]
fn irsa_pod_identity_and_profiles_all_give_credentials() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let service = serve_credentials(&minio);
    let token = scratch.path("token");
    let profile = scratch.path("credentials");
    fs::write(&token, "projected").unwrap();
    let keys = format!("[default]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n");
    fs::write(&profile, keys).unwrap();

    let keyless = Tiptoe::on_s3(&minio.endpoint, "backups").without(&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]);
    let irsa =
        keyless.env("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/backup").env("AWS_ENDPOINT_URL_STS", &service);
    let pod_identity = keyless.env("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{service}/v1/credentials"));
    let source = scratch.dir_with_noise("source", 10);

    let logins = [(irsa, "AWS_WEB_IDENTITY_TOKEN_FILE"), (pod_identity, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")];
    for (tiptoe, variable) in logins {
        tiptoe.env(variable, &token).backup(&source).text();
        tiptoe.env(variable, "/dev/null").backup(&source).arg("--s3-attempts=1").outcome().fails(1, &["credentials"]);
    }

    assert_eq!(keyless.env("AWS_SHARED_CREDENTIALS_FILE", &profile).list().len(), 2);
}
