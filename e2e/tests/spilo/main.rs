//! Spilo's own scripts run against tiptoe under wal-g's name. `e2e/test spilo` takes them from `SPILO`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::setting;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wal_rus::archive_all;

const ROWS: &str = "SELECT string_agg(v, ',' ORDER BY n) FROM t";

/// Writes the stand-ins for what Spilo's image has beside its scripts, and returns the start of a script that uses them.
fn prepare_shell(scratch: &Scratch) -> String {
    let bin = scratch.path("bin");
    fs::create_dir(&bin).unwrap();
    // The backup script insists on the image's socket directory, which is not the test's to use.
    let walg = format!("#!/bin/sh\nPGHOST=127.0.0.1 exec {}/tiptoe \"$@\"\n", setting("TIPTOE_BIN").display());
    // That script deletes only what is two days old, so its clock is set ahead.
    let date = "#!/bin/sh\n[ \"$*\" = '+%s -u' ] && exec /bin/date +%s -d '3 days'\nexec /bin/date \"$@\"\n";
    for (name, text) in [("wal-g", &*walg), ("date", date)] {
        fs::write(bin.join(name), text).unwrap();
        fs::set_permissions(bin.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    fs::write(bin.join("maybe_pg_upgrade.py"), "def call_maybe_pg_upgrade():\n    return 0\n").unwrap();
    symlink(setting("TIPTOE_BIN").join("bootstrap/clone_with_wale.py"), bin.join("clone_with_wale.py")).unwrap();
    format!("export PATH={0}:$PATH PYTHONPATH={0}; cd {1}/scripts;", bin.display(), setting("TIPTOE_BIN").display())
}

#[test]
fn backups_retention_replicas_and_clones() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let primary = Server::create(18, &scratch.path("primary"), &[]);
    let tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups/orders").as_owner();
    // These are the variables that Spilo writes for a store other than AWS.
    let spilo = tiptoe
        .without(&["TIPTOE_REPO", "AWS_ENDPOINT_URL"])
        .env("WALG_S3_PREFIX", "s3://backups/orders")
        .env("WALE_S3_PREFIX", "s3://backups/orders")
        .env("AWS_ENDPOINT", &minio.endpoint)
        .env("WALE_S3_ENDPOINT", minio.endpoint.replace("://", "+path://"))
        .env("AWS_S3_FORCE_PATH_STYLE", "true")
        .env("WALG_DISABLE_S3_SSE", "true")
        .env("WALG_DOWNLOAD_CONCURRENCY", "2")
        .env("WALG_UPLOAD_CONCURRENCY", "2")
        .env("USE_WALG_BACKUP", "true")
        .env("USE_WALG_RESTORE", "true")
        .env("BACKUP_NUM_TO_RETAIN", "2")
        .env("PGHOST", "127.0.0.1")
        .env("PGUSER", "postgres");
    let prelude = prepare_shell(&scratch);
    let shell = |server: &Server, script: &str| {
        spilo.env("PGPORT", server.port.to_string()).env("PGDATA", &server.dir).shell(&format!("{prelude} {script}"))
    };
    let start = |server: &Server| {
        shell(server, "pg_ctl start --log $PGDATA.log --options='-c listen_addresses=127.0.0.1' >/dev/null").text();
    };
    let copy = |name: &str| Server::on(18, &scratch.path(name));
    let recover = |server: &Server, settings: &str| {
        let restore_command = setting("TIPTOE_BIN").join("scripts/restore_command.sh");
        server.configure(&format!("archive_mode = off\nrestore_command = 'bash {} %f %p'", restore_command.display()));
        server.configure(settings);
        fs::write(server.dir.join("recovery.signal"), "").unwrap();
        start(server);
        server.wait_for("NOT pg_is_in_recovery()");
        server.sql(ROWS)
    };
    let make_replica = "bash wale_restore.sh --datadir=$PGDATA --no_leader=1 --retries=0";
    assert!(shell(&copy("early"), make_replica).outcome().fails(1, &[]).stdout.contains("Can not find any backups"));

    primary.configure("archive_mode = on\narchive_command = 'wal-g wal-push \"%p\"'");
    primary.stop();
    start(&primary);
    primary.sql("CREATE TABLE t (n serial, v text)");
    let insert = |word: &str| primary.sql(&format!("INSERT INTO t (v) VALUES ('{word}'); SELECT clock_timestamp()"));
    let mut taken = Vec::new();
    for word in ["a", "b", "c", "d"] {
        insert(word);
        shell(&primary, "bash postgres_backup.sh $PGDATA; sleep 1").text();
        taken.push(tiptoe.ids().pop().unwrap());
    }
    assert_eq!(tiptoe.ids(), taken[2..]);
    let time = insert("e");
    insert("f");
    archive_all(&primary);

    let replica = copy("replica");
    shell(&replica, make_replica).text();
    assert_eq!(recover(&replica, ""), "a,b,c,d,e,f");

    let clone = copy("clone");
    let python = setting("TIPTOE_TOOLS").join("patroni/bin/python");
    let options = format!("--scope=clone --datadir=$PGDATA --recovery-target-time='{time}'");
    shell(&clone, &format!("{} -B -m clone_with_wale {options}", python.display())).text();
    let target = format!("recovery_target_time = '{time}'\nrecovery_target_action = promote");
    assert_eq!(recover(&clone, &target), "a,b,c,d,e");
}
