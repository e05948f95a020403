//! Keys, passwords and certificates change under a running shipper, and no commit is lost.

use std::fs;

use tiptoe_e2e::certificates::Authority;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::replace;
use tiptoe_e2e::hop::access_denied;
use tiptoe_e2e::minio::{Minio, TemporaryKeys};
use tiptoe_e2e::postgres::{PASSWORD, hand_to_owner};
use tiptoe_e2e::shipper::{Shipper, lsn};
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::{Site, insert};

const END_SESSION: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'tiptoe'";

fn wait_for_problem(shipper: &mut Shipper, reason: &str) {
    shipper.wait_for(reason, |status| status["problem"]["reason"] == reason);
}

fn assert_unbroken(site: &Site, mut shipper: Shipper, rows: &str) {
    shipper.catch_up(&site.primary);
    assert_eq!(shipper.wait_for("no problem", |status| status["problem"].is_null())["gaps"], 0);
    assert_eq!(site.rows_at(&[]), rows);
}

#[test]
fn s3_keys_in_files_of_their_own_in_a_profile_or_in_an_env_file() {
    let (site, hop, minio) = Site::on_s3(18);
    site.back_up(&site.primary, "base");
    let (path, bare) =
        (|name| site.scratch.path(name), site.tiptoe.without(&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]));
    let hand_out = || {
        let keys = TemporaryKeys::from(&minio.endpoint);
        let lines: String = keys.variables().map(|(name, value)| format!("{name}={value}\n")).concat();
        keys.variables().iter().for_each(|(name, value)| replace(&path(name), &format!("{value}\n")));
        let TemporaryKeys { id, secret, token } = &keys;
        let profile = format!("aws_access_key_id={id}\naws_secret_access_key={secret}\naws_session_token={token}");
        replace(&path("profile"), &format!("[default]\n{profile}\n"));
        replace(&path("env"), &lines);
        keys.id
    };
    let in_files = bare
        .env("AWS_ACCESS_KEY_ID_FILE", path("AWS_ACCESS_KEY_ID"))
        .env("AWS_SECRET_ACCESS_KEY_FILE", path("AWS_SECRET_ACCESS_KEY"))
        .env("AWS_SESSION_TOKEN_FILE", path("AWS_SESSION_TOKEN"));
    let (mut rows, env_file) = (Vec::new(), format!("--env-file={}", path("env").display()));
    for (word, tiptoe, arguments) in [
        ("files", in_files, &[][..]),
        ("profile", bare.env("AWS_SHARED_CREDENTIALS_FILE", path("profile")), &[]),
        ("env", bare.clone(), &[env_file.as_str()]),
    ] {
        let old = hand_out();
        let mut shipper = Shipper::start(&tiptoe, &site.primary, arguments);
        shipper.catch_up(&site.primary);
        hop.interfere(move |request| request.is_signed_by(&old).then(access_denied));
        insert(&site.primary, word);
        wait_for_problem(&mut shipper, "StoreAccessDenied");
        site.primary.recycle_wal();
        hand_out();
        rows.push(word);
        assert_unbroken(&site, shipper, &rows.join(","));
    }
}

#[test]
fn the_password_and_the_servers_certificate() {
    let site = Site::new(18);
    let (primary, password, trusted) = (&site.primary, site.scratch.path("password"), site.scratch.path("trusted.crt"));
    let certify = |name: &str| {
        let authority = Authority::new(&site.scratch.path(name));
        authority.issue("db", &primary.dir.join("server.crt"), &primary.dir.join("server.key"));
        hand_to_owner(&primary.dir.join("server.key"));
        primary.sql("ALTER SYSTEM SET ssl = on; SELECT pg_reload_conf()");
        fs::read_to_string(authority.certificate).unwrap()
    };
    replace(&trusted, &certify("first"));
    replace(&password, PASSWORD);
    site.back_up(primary, "base");
    let tiptoe = site.tiptoe.login(primary).env("PGPASSWORD_FILE", &password);
    let tiptoe = tiptoe.env("PGSSLMODE", "verify-full").env("PGSSLROOTCERT", &trusted);
    let mut shipper = Shipper::start_logged_in(&tiptoe, primary, &[]);
    shipper.catch_up(primary);

    primary.sql(&format!("ALTER ROLE tiptoe PASSWORD 'second'; {END_SESSION}"));
    wait_for_problem(&mut shipper, "LoginFailed");
    insert(primary, "password");
    let lag =
        shipper.wait_for("a lag", |status| status["lagMillis"].as_u64() > Some(7000))["lagMillis"].as_u64().unwrap();
    let refusals = fs::read_to_string(primary.log()).unwrap().matches("password authentication failed").count();
    assert!(refusals as u32 <= (lag / 100).ilog2() + 1, "{refusals} logins in {lag} ms");
    replace(&password, "second\n");
    shipper.wait_for("a slot", |status| status["holdsWal"] == true);

    let second_authority = certify("second");
    primary.sql(END_SESSION);
    shipper.wait_for("a refusal", |status| {
        status["problem"]["message"].as_str().is_some_and(|message| message.contains("certificate"))
    });
    insert(primary, "certificate");
    replace(&trusted, &second_authority);
    assert_unbroken(&site, shipper, "password,certificate");
}

#[test]
fn segments_are_shipped_while_the_login_is_refused_and_the_server_recycles_them() {
    let site = Site::new(18);
    let primary = &site.primary;
    let mut shipper = site.start_shipping();
    shipper.catch_up(primary);
    primary.sql(&format!("ALTER ROLE tiptoe NOLOGIN; {END_SESSION}"));
    wait_for_problem(&mut shipper, "LoginFailed");

    // These are more segments than the shipper holds open.
    let words: Vec<String> = (0..20).map(|number| number.to_string()).collect();
    for word in &words {
        insert(primary, word);
        let switched_at = lsn(&primary.sql("SELECT pg_switch_wal(); CHECKPOINT"));
        let status = shipper.wait_for("the segment to be stored", |status| {
            status["storedLsn"].as_str().is_some_and(|stored| lsn(stored) >= switched_at)
        });
        assert_eq!(status["problem"]["reason"], "LoginFailed");
    }
    primary.sql("ALTER ROLE tiptoe LOGIN");
    assert_unbroken(&site, shipper, &words.join(","));
}

#[test]
fn the_stores_certificate() {
    let mut site = Site::new(18);
    let [first, second] = ["first", "second"].map(|name| Authority::new(&site.scratch.path(name)));
    let (minio, trusted) = (Minio::start(Some(&first)), site.scratch.path("trusted.crt"));
    fs::copy(&first.certificate, &trusted).unwrap();
    site.tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups").env("AWS_CA_BUNDLE", &trusted);
    let mut shipper = site.start_shipping();
    let _minio = minio.restart(&second);
    insert(&site.primary, "a");
    wait_for_problem(&mut shipper, "StoreRejected");
    replace(&trusted, &fs::read_to_string(&second.certificate).unwrap());
    assert_unbroken(&site, shipper, "a");
}

#[test]
fn the_encryption_key_whether_the_shipper_gets_it_first_or_last() {
    let mut site = Site::new(18);
    let (key, previous, new) = (site.encrypt(), site.scratch.path("previous"), site.scratch.path("new"));
    site.tiptoe = site.tiptoe.env("TIPTOE_PREVIOUS_KEY_FILE", &previous);
    let mut shipper = site.start_shipping();

    replace(&previous, &"1".repeat(32));
    replace(&key, &"2".repeat(32));
    site.ship_words(&mut shipper, &["a"]);
    site.back_up(&site.primary, "rotating");
    site.ship_words(&mut shipper, &["b"]);

    fs::remove_file(&previous).unwrap();
    replace(&new, &"3".repeat(32));
    site.tiptoe.command(&["key", "rotate", "--new-key-file"]).arg(&new).text();
    wait_for_problem(&mut shipper, "KeyWrong");
    site.ship_words(&mut shipper, &["c"]);
    replace(&key, &"3".repeat(32));
    insert(&site.primary, "d");
    assert_unbroken(&site, shipper, "a,b,c,d");
}
