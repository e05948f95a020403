//! `tiptoe open` gives a private server at any moment, which acts on nothing and leaves nothing.

use std::fs;
use std::process::Command;

use tiptoe_e2e::command::{Run, free_port};
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::mount::{Daemon, has_mount_under};
use tiptoe_e2e::postgres::{self, PASSWORD, hand_to_owner};
use tiptoe_e2e::shipper::Shipper;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::{project, wait};

use crate::{ALL_VERSIONS, Site, digest_of};

#[test]
fn every_version_opens_on_a_chain_with_tablespaces_and_two_timelines() {
    for major in ALL_VERSIONS {
        let mut site = Site::new(major);
        if major % 2 == 0 {
            site.encrypt();
        }
        site.add_tablespace("early");
        site.sql("CREATE TABLE e TABLESPACE early AS SELECT * FROM t");
        let mut shipper = site.start_shipping();
        site.sql("UPDATE t SET v = 'second' WHERE n % 300 = 0");
        assert_eq!(site.back_up("second")["type"], "incremental");
        site.add_tablespace("late");
        site.sql("CREATE TABLE l TABLESPACE late AS SELECT * FROM t; DELETE FROM e WHERE n % 7 = 0");
        let digests = ["t", "e", "l"].map(digest_of).join(" UNION ALL ") + " ORDER BY 1, 2";
        let rows_then = site.sql(&digests);
        let then = site.sql("SELECT clock_timestamp()");

        // The primary becomes a standby and is promoted, which starts a timeline.
        shipper.catch_up(&site.primary);
        site.primary.stop();
        fs::write(site.primary.dir.join("standby.signal"), "").unwrap();
        site.primary.start();
        site.sql("SELECT pg_promote(); UPDATE t SET v = 'third' WHERE n % 400 = 1; VACUUM e");
        shipper.catch_up(&site.primary);

        assert_eq!(site.sql_at(&["--target-time", &then], &digests), rows_then, "PostgreSQL {major}");
        assert_eq!(site.sql_at(&[], &digests), site.sql(&digests), "PostgreSQL {major}");
        site.tiptoe
            .command(&["open", "--writable", "--", "pg_amcheck", "--install-missing", "--heapallindexed"])
            .text();
    }
}

#[test]
fn a_query_fetches_a_small_part_of_the_backup() {
    let (site, hop, _minio) = Site::on_s3(18);
    site.sql("CREATE TABLE big AS SELECT n, md5(n::text) || md5(n || 'x') AS v FROM generate_series(1, 600000) n; CREATE INDEX ON big (n)");
    let stored_bytes = site.back_up("base")["storedBytes"].as_u64().unwrap();
    hop.take_traffic();
    assert_eq!(site.sql_at(&[], "SELECT length(v) FROM big WHERE n = 300000"), "64");
    let fetched_bytes = hop.take_traffic().downloaded_bytes;
    assert!((1..stored_bytes / 8).contains(&fetched_bytes), "{fetched_bytes} of {stored_bytes}");
}

#[test]
fn replay_fetches_no_page_that_the_wal_replaces() {
    let (site, hop, _minio) = Site::on_s3(18);
    site.sql("CREATE TABLE big WITH (fillfactor = 90) AS SELECT n, md5(n::text) || md5(n || 'x') AS v FROM generate_series(1, 600000) n");
    site.sql("CREATE INDEX ON big (n); VACUUM big");
    let mut shipper = site.start_shipping();
    // One page in each frame gets an image in the WAL, and then a second record.
    site.sql("CREATE TABLE chosen AS SELECT n FROM generate_series(1, 600000, 1100) n");
    let update = "UPDATE big SET v = 'changed' WHERE n = ANY (ARRAY(SELECT n FROM chosen))";
    site.sql(&format!("SET enable_seqscan = off; {update}; {update}"));
    shipper.catch_up(&site.primary);
    shipper.stop();

    hop.take_traffic();
    assert_eq!(site.sql_at(&[], "SELECT v FROM big WHERE n = 1101"), "changed");
    let fetched_bytes = hop.take_traffic().downloaded_bytes;
    let table_bytes: u64 = site.sql("SELECT pg_relation_size('big')").parse().unwrap();
    assert!(fetched_bytes < table_bytes / 8, "{fetched_bytes} bytes, with a table of {table_bytes}");
}

#[test]
fn the_copy_is_read_only_and_has_none_of_its_sources_settings_or_our_secrets() {
    let site = Site::new(18);
    site.sql(
        "CREATE ROLE admin SUPERUSER LOGIN; ALTER SYSTEM SET archive_mode = on; ALTER SYSTEM SET archive_command = 'true';
         ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements, not_installed; ALTER SYSTEM SET ssl = on;
         ALTER SYSTEM SET synchronous_standby_names = 'other'; ALTER ROLE postgres NOLOGIN",
    );
    site.back_up("base");

    let settings =
        "SELECT string_agg(current_setting(name), '|') FROM unnest('{archive_mode, autovacuum, max_worker_processes,
        max_logical_replication_workers, listen_addresses, shared_preload_libraries}'::text[]) name";
    let opened = site.open(&[], settings).outcome().ok();
    assert_eq!(opened.stdout.trim(), "off|off|0|0||pg_stat_statements");
    assert!(opened.stderr.contains("starting without not_installed"), "{}", opened.stderr);

    site.open(&[], "DELETE FROM t").outcome().fails(1, &["read-only transaction"]);
    let look_around =
        "CREATE TABLE o (line text); COPY o FROM PROGRAM 'env; cat /proc/self/status | tr -d [:blank:]'; TABLE o";
    let seen = site.sql_at(&["--writable"], look_around);
    assert!(
        seen.contains("NoNewPrivs:1") && seen.contains("CapEff:0000000000000000") && !seen.contains("TIPTOE"),
        "{seen}"
    );
    site.tiptoe.command(&["open", "--", "sh", "-c", "test $PGUSER = admin && exit 42"]).outcome().fails(42, &[]);
}

#[test]
fn it_serves_until_ctrl_c_and_over_tcp_asks_for_the_sources_passwords() {
    let site = Site::new(17);
    site.back_up("base");
    let port = free_port().to_string();
    let mask = "--sql=UPDATE t SET v = 'masked'; GRANT SELECT ON t TO tiptoe";
    let mut daemon = Daemon::start(&mut site.tiptoe.command(&["open", "--json", "--port", &port, mask]));
    let opened = daemon.wait_for("open");
    let psql = |host: &str, user: &str, password: &str| {
        let mut psql = Command::new(postgres::bin(17).join("psql"));
        psql.env("PGPASSWORD", password).args(["-XAt", "-h", host, "-p", &port, "-U", user, "postgres"]);
        psql.args(["-c", "SELECT DISTINCT v FROM t"]).outcome()
    };
    assert_eq!(psql(opened["host"].as_str().unwrap(), opened["user"].as_str().unwrap(), "").ok().stdout, "masked\n");
    assert_eq!(psql("127.0.0.1", "tiptoe", PASSWORD).ok().stdout, "masked\n");
    psql("127.0.0.1", "postgres", "guess").fails(2, &["password authentication failed"]);

    daemon.interrupt().ok();
    site.assert_nothing_is_left();
    assert!(!fs::exists(opened["host"].as_str().unwrap()).unwrap());
    assert_eq!(fs::read_dir(site.scratch.path("repo/leases")).into_iter().flatten().count(), 0);
}

#[test]
fn a_role_gets_a_new_password_which_reaches_no_log() {
    let site = Site::new(14);
    site.sql(r#"CREATE ROLE "it's ""new""" LOGIN PASSWORD 'old' VALID UNTIL '2001-01-01'"#);
    site.sql("ALTER ROLE postgres SET log_statement = 'all'");
    site.back_up("base");
    let (role, password) = (r#"it's "new""#, "pass' word");
    let port = free_port().to_string();
    // These end as the entries of a Secret do that `echo` has made.
    let tiptoe = site.tiptoe.env("TIPTOE_LOGIN", format!("{role}\n"));
    tiptoe.command(&["open"]).outcome().fails(2, &["TIPTOE_LOGIN_PASSWORD"]);
    let tiptoe = tiptoe.env("TIPTOE_LOGIN_PASSWORD", format!("{password}\n"));
    tiptoe.command(&["open", "--login=nobody"]).outcome().fails(1, &[r#"role "nobody" does not exist"#, "in the SQL"]);

    let log_in = |password: &str| {
        let script = r#"PGPASSWORD=$2 psql -XAt -h 127.0.0.1 -U "$1" -c 'SELECT 42' && cat "$PGHOST/../log""#;
        let sql = "--sql=ALTER ROLE tiptoe PASSWORD 'hidden'";
        tiptoe.command(&["open", "--port", &port, sql, "--", "sh", "-c", script, "sh", role, password]).outcome()
    };
    let said = log_in(password).ok().stdout;
    assert!(said.starts_with("42\n") && said.contains("ready to accept connections"), "{said}");
    assert!(!said.contains("hidden") && !said.contains("SCRAM"), "{said}");
    log_in("old").fails(2, &["password authentication failed"]);
}

#[test]
fn what_a_killed_open_leaves_goes_with_the_next_one() {
    let site = Site::new(18);
    site.back_up("base");
    let mut daemon = Daemon::start(&mut site.tiptoe.command(&["open", "--json"]));
    daemon.wait_for("open");
    daemon.kill();
    wait::until("the server to quit", || !site.has_opened_server());
    assert!(has_mount_under(&site.work()));
    assert_eq!(site.sql_at(&[], "SELECT count(*) FROM t"), "20000");
}

#[test]
fn without_fuse_it_restores_in_full_and_says_so() {
    let site = Site::new(16);
    site.add_tablespace("space");
    site.sql("ALTER TABLE t SET TABLESPACE space");
    site.back_up("base");
    let hide_device =
        ["/usr/bin/unshare", "--mount", "/bin/sh", "-c", "/bin/mount --bind /dev/null /dev/fuse && exec \"$0\" \"$@\""];
    let opened = site.tiptoe.under(&hide_device, &["open", "--", "psql", "-XAtc", &digest_of("t")]).outcome().ok();
    assert_eq!(opened.stdout.trim(), site.sql(&digest_of("t")));
    assert!(opened.stderr.contains("restoring in full"), "{}", opened.stderr);
    site.assert_nothing_is_left();
}

#[test]
fn a_stopped_cluster_and_a_standbys_backup_open_too() {
    let site = Site::new(15);
    let standby = site.primary.standby(&site.scratch.path("standby"));
    let mut shipper = Shipper::start(&site.tiptoe, &standby, &[]);
    site.tiptoe.login(&standby).back_up(&standby.dir, &["--id=standby"]);
    site.sql("DELETE FROM t WHERE n > 500");
    standby.wait_for("count(*) = 500 FROM t");
    shipper.catch_up(&standby);
    assert_eq!(site.sql_at(&[], "SELECT count(*) FROM t"), "500");
    assert_eq!(site.tiptoe.command(&["history", "--json"]).outcome().ok().last_json()["rows"], 19500);

    site.primary.stop();
    site.tiptoe.back_up(&site.primary.dir, &["--id=stopped"]);
    assert_eq!(site.sql_at(&["--backup=stopped"], "SELECT count(*) FROM t"), "500");
}

#[test]
fn the_first_releases_repositories_open() {
    for name in ["first-release", "first-release-encrypted"] {
        let scratch = Scratch::default();
        Command::new("cp").arg("-r").args([project("e2e/fixtures/format-1").join(name), scratch.path("repo")]).text();
        let mut tiptoe = Tiptoe::new(scratch.path("repo")).env("TIPTOE_PG_BIN", postgres::bin(18));
        if name.ends_with("encrypted") {
            tiptoe = tiptoe.env("TIPTOE_KEY_FILE", project("e2e/fixtures/format-1/key"));
        }
        let tiptoe = tiptoe.env("TIPTOE_SCRATCH_DIR", scratch.path("work"));
        let rows = tiptoe.command(&["open", "--target-name=three", "--", "psql", "-XAtc", "TABLE t"]).text();
        assert_eq!(rows, "1\n2\n3");
    }
}

#[test]
fn the_wrong_programs_and_plain_files_are_refused_with_a_remedy() {
    let site = Site::new(18);
    site.back_up("base");
    let pg_bin = format!("--pg-bin={}", postgres::bin(14).display());
    site.open(&[&pg_bin], "").outcome().fails(1, &["cannot find PostgreSQL 18", "has 14", "--pg-bin"]);
    site.open(&["--set=no_such_setting=1"], "").outcome().fails(1, &["PostgreSQL has stopped", "no_such_setting"]);
    site.open(&["--sql=SELECT 1/0"], "").outcome().fails(1, &["the SQL failed", "division by zero"]);
    site.tiptoe.without(&["TIPTOE_PG_BIN"]).shell("tiptoe open -- psql -c ''").text();
    site.assert_nothing_is_left();

    let plain = Tiptoe::new(site.scratch.path("plain"));
    let dir = site.scratch.dir_with_noise("files", 10);
    hand_to_owner(&dir);
    plain.back_up(&dir, &[]);
    plain.command(&["open"]).outcome().fails(1, &["plain files", "tiptoe mount"]);
}
