//! Each mistake gets its cause and a remedy, and no backup is listed.

use std::fs;
use std::os::unix::fs::symlink;

use tiptoe_e2e::command::{Run, free_port};
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

/// A backup that cannot work, and how `backup` and `check` both refuse it.
struct Mistake {
    tiptoe: Tiptoe,
    /// The directory to back up, within the scratch directory.
    dir: &'static str,
    exit_code: i32,
    /// What standard error says of the cause, and of the remedy.
    words: [&'static str; 2],
}

#[test]
fn a_backup_that_cannot_work_says_why() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let server = Server::create(18, &scratch.path("parent/data"), &[]);
    let other = Server::create(18, &scratch.path("other"), &[]);
    let tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups").login(&server);
    let no_login = tiptoe.without(&["PGUSER", "PGPASSWORD"]);
    fs::create_dir(scratch.path("empty")).unwrap();
    scratch.dir_with_noise("plain", 10);

    let mistakes = [
        Mistake {
            tiptoe: tiptoe.env("PGPASSWORD", "hunter2"),
            dir: "parent/data",
            exit_code: 1,
            words: ["password authentication failed", "PGPASSWORD"],
        },
        Mistake {
            tiptoe: no_login.env("PGUSER", "tiptoe"),
            dir: "parent/data",
            exit_code: 1,
            words: ["password missing", "PGPASSWORD"],
        },
        Mistake {
            tiptoe: tiptoe.env("PGPORT", free_port().to_string()),
            dir: "parent/data",
            exit_code: 75,
            words: ["Connection refused", "needs a login"],
        },
        Mistake {
            tiptoe: tiptoe.env("TIPTOE_REPO", "s3://absent"),
            dir: "parent/data",
            exit_code: 1,
            words: ["NoSuchBucket", "create the bucket"],
        },
        Mistake {
            tiptoe: tiptoe.env("AWS_SECRET_ACCESS_KEY", "hunter2"),
            dir: "parent/data",
            exit_code: 1,
            words: ["SignatureDoesNotMatch", "check the keys"],
        },
        Mistake {
            tiptoe: tiptoe.without(&["AWS_ACCESS_KEY_ID"]),
            dir: "parent/data",
            exit_code: 1,
            words: ["credentials", "set AWS_ACCESS_KEY_ID"],
        },
        Mistake {
            tiptoe: tiptoe.env("TIPTOE_REPO", server.dir.join("repo")),
            dir: "parent/data",
            exit_code: 1,
            words: ["lies inside", "keep the repository outside"],
        },
        Mistake {
            tiptoe: tiptoe.clone(),
            dir: "other",
            exit_code: 1,
            words: ["its system identifier is", "SHOW data_directory"],
        },
        Mistake {
            tiptoe: tiptoe.clone(),
            dir: "parent",
            exit_code: 1,
            words: ["not a PostgreSQL data directory", "parent/data"],
        },
        Mistake {
            tiptoe: tiptoe.env("PGPASSWORD", "hunter2"),
            dir: "plain",
            exit_code: 1,
            words: ["password authentication failed", "--mode offline"],
        },
        Mistake { tiptoe: tiptoe.clone(), dir: "absent", exit_code: 1, words: ["No such file", "SHOW data_directory"] },
        Mistake { tiptoe: tiptoe.clone(), dir: "empty", exit_code: 1, words: ["it is empty", "SHOW data_directory"] },
    ];
    for Mistake { tiptoe, dir, exit_code, words } in mistakes {
        for command in ["backup", "check"] {
            let outcome = tiptoe.command(&[command]).arg(scratch.path(dir)).outcome().fails(exit_code, &words);
            assert!(outcome.stderr.contains("\nhint: "), "{outcome:?}");
            assert!(!format!("{outcome:?}").contains("hunter2"), "a secret is never shown: {outcome:?}");
        }
    }

    let offline = |dir| tiptoe.backup(&scratch.path(dir)).arg("--mode=offline").outcome();
    offline("parent/data").fails(1, &["the cluster is running", "stop it cleanly"]);
    offline("parent").fails(1, &["PostgreSQL is running on it", "with a login"]);

    let unmounted = format!("--unmounted={}/base", server.dir.display());
    tiptoe.backup(&server.dir).arg(unmounted).outcome().fails(1, &["base lies on a volume that cannot be shared"]);

    fs::rename(other.dir.join("pg_xact"), scratch.path("xact")).unwrap();
    symlink(scratch.path("xact"), other.dir.join("pg_xact")).unwrap();
    let linked = tiptoe.login(&other).backup(&other.dir).outcome();
    linked.fails(1, &["pg_xact: it is a symbolic link", "mount the storage"]);

    assert_eq!(minio.keys(), Vec::<String>::new(), "nothing at all was stored");
}

#[test]
fn a_restore_that_cannot_work_touches_nothing() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    let target = scratch.path("target");
    tiptoe.restore(&target).outcome().fails(1, &["holds no backup", "tiptoe list"]);

    let id = tiptoe.login(&server).backup(&server.dir).outcome().ok().last_json()["id"].take();
    server.sql("CREATE TABLE after_backup AS SELECT 42; CHECKPOINT");
    tiptoe.restore(&server.dir).outcome().fails(1, &["a server is running on it", "choose an empty directory"]);
    // After a restart the server answers from its files, and not from its buffers.
    server.restart();
    assert_eq!(server.sql("TABLE after_backup"), "42");

    tiptoe.restore(&target).arg("--backup=absent").outcome().fails(1, &["holds no backup absent"]);
    tiptoe.restore(&target).arg("--backup=../x").outcome().fails(2, &["letters, digits"]);
    tiptoe.restore(&target).arg("--tablespace=/a=/b").outcome().fails(1, &["matches no tablespace", "it has: none"]);

    // A plain directory is stored as a second cluster, named `files`.
    let plain = scratch.dir_with_noise("plain", 10);
    tiptoe.backup(&plain).text();
    tiptoe.restore(&plain).args(["--cluster", "files"]).outcome().fails(1, &["it is not empty"]);
    let roundabout_path = scratch.path("absent/../plain");
    tiptoe.restore(&roundabout_path).args(["--cluster", "files"]).outcome().fails(1, &["it is not empty"]);
    tiptoe.restore(&target).outcome().fails(1, &["holds several clusters", "--cluster"]);
    assert!(!target.exists());

    tiptoe.restore(&target).args(["--backup", id.as_str().unwrap()]).text();
}

#[test]
fn plan_answers_for_an_instance_type_or_says_that_it_cannot() {
    let plan =
        |arguments: &[&str]| Tiptoe::new("/unused").command(&["plan", "--format=json"]).args(arguments).outcome();
    let large = plan(&["--instance-type", "i8ge.12xlarge"]).ok().last_json();
    assert_eq!(large["readSizeBytes"], 4 << 20);
    assert_eq!(large["readers"], 48);
    assert_eq!(large["partSizeBytes"], 64 << 20);
    assert_eq!(large["downloads"], 48);

    plan(&["--instance-type", "z9.huge"]).fails(1, &["is not known", "i8ge"]);
    plan(&["--read-size", "4MB"]).fails(1, &["multiple of 8KiB"]);
    plan(&["--memory-limit", "20Mi"]).fails(1, &["too small", "allow at least"]);
}
