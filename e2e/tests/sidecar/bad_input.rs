//! Each mistake gets its cause and a remedy, and no backup is listed.

use std::fs;
use std::os::unix::fs::symlink;

use tiptoe_e2e::command::{Run, free_port};
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

#[test]
fn a_backup_that_cannot_work_says_why() {
    let (scratch, minio) = (Scratch::default(), Minio::start(None));
    let server = Server::create(18, &scratch.path("parent/data"), &[]);
    let other = Server::create(18, &scratch.path("other"), &[]);
    let tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups").login(&server);
    let no_login = tiptoe.without(&["PGUSER", "PGPASSWORD"]);
    fs::create_dir(scratch.path("empty")).unwrap();
    scratch.dir_with_noise("plain", 10);

    for (tiptoe, dir, code, words) in [
        (tiptoe.env("PGPASSWORD", "hunter2"), "parent/data", 1, ["password authentication failed", "PGPASSWORD"]),
        (no_login.env("PGUSER", "tiptoe"), "parent/data", 1, ["password missing", "PGPASSWORD"]),
        (tiptoe.env("PGPORT", free_port().to_string()), "parent/data", 75, ["Connection refused", "needs a login"]),
        (tiptoe.env("TIPTOE_REPO", "s3://absent"), "parent/data", 1, ["NoSuchBucket", "create the bucket"]),
        (tiptoe.env("AWS_SECRET_ACCESS_KEY", "hunter2"), "parent/data", 1, ["SignatureDoesNotMatch", "check the keys"]),
        (tiptoe.without(&["AWS_ACCESS_KEY_ID"]), "parent/data", 1, ["credentials", "set AWS_ACCESS_KEY_ID"]),
        (
            tiptoe.env("TIPTOE_REPO", server.dir.join("repo")),
            "parent/data",
            1,
            ["lies inside", "keep the repository outside"],
        ),
        (tiptoe.clone(), "other", 1, ["its system identifier is", "SHOW data_directory"]),
        (tiptoe.clone(), "parent", 1, ["not a PostgreSQL data directory", "parent/data"]),
        (tiptoe.env("PGPASSWORD", "hunter2"), "plain", 1, ["password authentication failed", "--mode offline"]),
        (tiptoe.clone(), "absent", 1, ["No such file", "SHOW data_directory"]),
        (tiptoe.clone(), "empty", 1, ["it is empty", "SHOW data_directory"]),
    ] {
        for command in ["backup", "check"] {
            let outcome = tiptoe.command(&[command]).arg(scratch.path(dir)).outcome().fails(code, &words);
            assert!(outcome.stderr.contains("\nhint: ") && !format!("{outcome:?}").contains("hunter2"), "{outcome:?}");
        }
    }
    let offline = |dir| tiptoe.backup(&scratch.path(dir)).arg("--mode=offline").outcome();
    offline("parent/data").fails(1, &["the cluster is running", "stop it cleanly"]);
    offline("parent").fails(1, &["PostgreSQL is running on it", "with a login"]);

    let unmounted = format!("--unmounted={}/base", server.dir.display());
    tiptoe.backup(&server.dir).arg(unmounted).outcome().fails(1, &["base lies on a volume that cannot be shared"]);

    fs::rename(other.dir.join("pg_xact"), scratch.path("xact")).unwrap();
    symlink(scratch.path("xact"), other.dir.join("pg_xact")).unwrap();
    tiptoe
        .login(&other)
        .backup(&other.dir)
        .outcome()
        .fails(1, &["pg_xact: it is a symbolic link", "mount the storage"]);
    assert_eq!(minio.keys(), Vec::<String>::new(), "nothing at all was stored");
}

#[test]
fn a_restore_that_cannot_work_touches_nothing() {
    let scratch = Scratch::default();
    let (server, tiptoe) = (Server::create(18, &scratch.path("data"), &[]), Tiptoe::new(scratch.path("repo")));
    let target = scratch.path("target");
    tiptoe.restore(&target).outcome().fails(1, &["holds no backup", "tiptoe list"]);

    let id = tiptoe.login(&server).backup(&server.dir).outcome().ok().last_json()["id"].take();
    tiptoe.restore(&server.dir).outcome().fails(1, &["a server is running on it", "choose an empty directory"]);
    assert_eq!(server.sql("SELECT 1"), "1");
    tiptoe.restore(&target).arg("--backup=absent").outcome().fails(1, &["holds no backup absent"]);
    tiptoe.restore(&target).arg("--backup=../x").outcome().fails(2, &["letters, digits"]);
    tiptoe.restore(&target).arg("--tablespace=/a=/b").outcome().fails(1, &["matches no tablespace", "it has: none"]);

    let plain = scratch.dir_with_noise("plain", 10);
    tiptoe.backup(&plain).text();
    tiptoe.restore(&plain).args(["--cluster", "files"]).outcome().fails(1, &["it is not empty"]);
    tiptoe
        .restore(&scratch.path("absent/../plain"))
        .args(["--cluster", "files"])
        .outcome()
        .fails(1, &["it is not empty"]);
    tiptoe.restore(&target).outcome().fails(1, &["holds several clusters", "--cluster"]);
    assert!(!target.exists());
    tiptoe.restore(&target).args(["--backup", id.as_str().unwrap()]).text();
}

#[test]
fn plan_answers_for_an_instance_type_or_says_that_it_cannot() {
    let plan =
        |arguments: &[&str]| Tiptoe::new("/unused").command(&["plan", "--format=json"]).args(arguments).outcome();
    let large = plan(&["--instance-type", "i8ge.12xlarge"]).ok().last_json();
    assert_eq!(
        ["readSizeBytes", "readers", "partSizeBytes", "downloads"].map(|key| &large[key]),
        [4 << 20, 48, 64 << 20, 48]
    );
    plan(&["--instance-type", "z9.huge"]).fails(1, &["is not known", "i8ge"]);
    plan(&["--read-size", "4MB"]).fails(1, &["multiple of 8KiB"]);
    plan(&["--memory-limit", "20Mi"]).fails(1, &["too small", "allow at least"]);
}
