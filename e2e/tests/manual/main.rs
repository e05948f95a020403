//! The manual's commands are run as they stand, with only their example paths and addresses replaced.

use std::fs;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::manual::{IN_A_CLUSTER, ON_WALGS_BACKUPS, block, blocks};
use tiptoe_e2e::minio::{ACCESS_KEY, Minio, SECRET_KEY};
use tiptoe_e2e::postgres::{PASSWORD, Server, as_owner};
use tiptoe_e2e::project;
use tiptoe_e2e::tiptoe::Tiptoe;

/// The shell blocks that are run here.
const HERE: [&str; 8] = [
    "-v password=",
    "tiptoe check /dat",
    "tiptoe prune",
    "tiptoe key rotate",
    "tiptoe completions",
    "pg_verifybackup /dat",
    "tiptoe restore /var/lib",
    "exec postgres -D DIR",
];

/// These build or install. The suites `cluster`, `upheaval` and `packaging` do the same with their own names for things.
const ELSEWHERE: [&str; 4] = ["helm install", "apply --server-side -k", "cargo install", "e2e/"];

#[test]
fn no_shell_block_is_left_out() {
    let known = [&HERE[..], &IN_A_CLUSTER, &[ON_WALGS_BACKUPS], &ELSEWHERE].concat();
    let is_known = |block: &String| known.iter().any(|it| block.contains(it));
    assert_eq!(blocks("sh").into_iter().filter(|block| !is_known(block)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn from_the_login_to_each_way_back() {
    let [role, backup, prune, rotate, completions, restore, readme, temporary] = HERE;
    let (scratch, minio) = (Scratch::default(), Minio::start(None));
    let server = Server::create(18, &scratch.path("data"), &[]);
    server.sql("DROP OWNED BY tiptoe; DROP ROLE tiptoe; CREATE TABLE t AS SELECT 7");
    // The owner of the servers may be unable to enter the repository.
    fs::create_dir(scratch.path("examples")).unwrap();
    fs::copy(project("examples/role.sql"), scratch.path("examples/role.sql")).unwrap();
    fs::write(scratch.path("password"), PASSWORD).unwrap();
    [("old", "0"), ("new", "1")]
        .iter()
        .for_each(|(name, digit)| fs::write(scratch.path(name), digit.repeat(32)).unwrap());

    let user = Tiptoe::on_s3(&minio.endpoint, "backups/orders").as_owner().env("HOME", scratch.path(""));
    let script = |user: &Tiptoe, holding: &str, server: &Server| {
        let (dir, tmp) = (server.dir.to_str().unwrap(), scratch.path("").display().to_string());
        let replacements = [
            ("/tmp", tmp.trim_end_matches('/')),
            ("/dat/18/data", dir),
            ("/var/lib/postgresql/data", dir),
            ("DIR", dir),
            ("PGPASSWORD=...", "PGPASSWORD=$(cat password)"),
            ("AWS_ACCESS_KEY_ID=...", &format!("AWS_ACCESS_KEY_ID={ACCESS_KEY}")),
            ("AWS_SECRET_ACCESS_KEY=...", &format!("AWS_SECRET_ACCESS_KEY={SECRET_KEY}")),
            ("https://s3.example.com", &minio.endpoint),
            ("listen_addresses='*'", "listen_addresses=127.0.0.1"),
        ];
        let text = replacements.iter().fold(block("sh", holding), |text, (old, new)| text.replace(old, new));
        // A server that is left running would hold a pipe open.
        let logged = format!("exec >{} 2>&1\n{text}", server.log().with_extension("said").display());
        let mut command = user.env("PGPORT", server.port.to_string()).shell(&logged);
        command.current_dir(scratch.path(""));
        command
    };
    let run = |user: &Tiptoe, holding: &str, server: &Server| {
        let code = script(user, holding, server).outcome().code;
        let said = fs::read_to_string(server.log().with_extension("said")).unwrap();
        assert_eq!(code, Some(0), "{holding}: {said}");
        said
    };

    run(&user.env("PGHOST", "127.0.0.1").env("PGUSER", "postgres"), role, &server);
    let user = user.env("TIPTOE_KEY_FILE", scratch.path("old"));
    assert!(run(&user.without(&["TIPTOE_REPO"]), backup, &server).contains("full"));
    assert!(run(&user, prune, &server).contains("within"));
    run(&user, rotate, &server);
    run(&user, completions, &server);
    let user = user.env("TIPTOE_KEY_FILE", scratch.path("new")).without(&["TIPTOE_REPO"]);
    let stranger = user.without(&["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]);
    // With no endpoint of the test's own, a block that lost its own would go to AWS.
    assert!(block("sh", readme).contains("https://s3.example.com"));
    for (user, holding, name) in [(&user, restore, "first"), (&stranger, readme, "second")] {
        let copy = Server::on(18, &scratch.path(name));
        run(user, holding, &copy);
        tiptoe_e2e::wait::until("the copy to start", || copy.tool("pg_isready").outcome().code == Some(0));
        assert_eq!(copy.sql("TABLE t"), "7");
    }

    let copy = Server::on(18, &scratch.path("third"));
    user.env("TIPTOE_REPO", "s3://backups/orders").restore(&copy.dir).arg("--archive-mode=keep").text();
    let _server = script(&user, temporary, &copy).start();
    let mut ask = copy.psql();
    ask.args(["--command=SELECT pg_is_in_recovery()", "--host"]).arg(scratch.path(""));
    tiptoe_e2e::wait::until("recovery to end", || ask.outcome().stdout.trim() == "f");
    as_owner("grep").arg("archive_mode").arg(copy.dir.join("postgresql.auto.conf")).outcome().fails(1, &[]);
}
