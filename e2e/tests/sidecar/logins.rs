//! The ways that people log in.

use std::fs;

use tiptoe_e2e::certificates::Authority;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, beneath};
use tiptoe_e2e::postgres::{PASSWORD, Server, hand_to_owner};
use tiptoe_e2e::tiptoe::Tiptoe;

#[test]
fn passwords_and_tls_work_as_in_libpq() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    let tiptoe = Tiptoe::new(scratch.path("repo")).login(&server);
    let check = |tiptoe: Tiptoe| tiptoe.command(&["check"]).outcome();

    // Secrets often end in a line break, which is no part of the value.
    check(tiptoe.env("PGUSER", "tiptoe\n").env("PGPASSWORD", format!("{PASSWORD}\r\n"))).ok();
    fs::write(scratch.path("pgpass"), format!("*:*:*:tiptoe:{}\r\n", PASSWORD.replace(':', "\\:"))).unwrap();
    check(tiptoe.without(&["PGPASSWORD"]).env("PGPASSFILE", scratch.path("pgpass"))).ok();
    check(tiptoe.env("PGSSLMODE", "require")).fails(1, &["does not support TLS", "PGSSLMODE"]);

    let authority = Authority::new(&scratch.path("ca"));
    let stranger = Authority::new(&scratch.path("other"));
    authority.issue("db", &server.dir.join("server.crt"), &server.dir.join("server.key"));
    hand_to_owner(&server.dir);
    server.configure(&format!("ssl = on\nssl_ca_file = '{}'", authority.certificate.display()));
    server.set_hba("hostssl postgres tiptoe 127.0.0.1/32 scram-sha-256");
    server.restart();

    let verifying =
        |mode, authority: &Authority| tiptoe.env("PGSSLMODE", mode).env("PGSSLROOTCERT", &authority.certificate);
    check(tiptoe.clone()).ok();
    check(tiptoe.env("PGSSLMODE", "disable")).fails(1, &["no pg_hba.conf entry", "add a line"]);
    check(verifying("verify-ca", &authority).env("PGHOST", "localhost")).ok();
    check(verifying("verify-full", &authority).env("PGHOST", "localhost"))
        .fails(1, &["not valid for name", "subjectAltName"]);
    check(verifying("verify-ca", &stranger)).fails(1, &["invalid peer certificate", "PGSSLROOTCERT"]);

    // By default a login that is refused with TLS is tried again without.
    server.set_hba("hostnossl postgres tiptoe 127.0.0.1/32 scram-sha-256");
    server.restart();
    check(tiptoe.clone()).ok();

    server.set_hba("hostssl postgres tiptoe 127.0.0.1/32 cert");
    server.restart();
    authority.issue("tiptoe", &scratch.path("me.crt"), &scratch.path("me.key"));
    let passwordless = tiptoe.without(&["PGPASSWORD"]);
    check(passwordless.env("PGSSLCERT", scratch.path("me.crt")).env("PGSSLKEY", scratch.path("me.key"))).ok();
}

#[test]
fn the_sql_that_check_suggests_is_all_that_a_role_needs() {
    for major in [14, 18] {
        let scratch = Scratch::default();
        let server = Server::create(major, &scratch.path("data"), &[]);
        server.sql("CREATE ROLE \"Odd role\" LOGIN");
        server.set_hba("host all all 127.0.0.1/32 trust");
        server.restart();
        let tiptoe = Tiptoe::new(scratch.path("repo")).login(&server).env("PGUSER", "Odd role");

        let refused = tiptoe.command(&["check", "--json"]).outcome();
        let refusal = refused.fails(1, &["lacks REPLICATION, pg_read_all_settings, EXECUTE"]).last_json();
        let (_, suggested_sql) = refusal["hint"].as_str().unwrap().split_once("run: ").unwrap();
        server.sql(suggested_sql);

        let lines = tiptoe.command(&["check", "--json"]).outcome().ok().json_lines();
        let passed: Vec<_> = lines.iter().filter(|line| line["status"] == "ok").map(|line| &line["name"]).collect();
        assert_eq!(passed, ["database", "directory", "reads", "store"]);
        assert_eq!(beneath(&scratch.path("repo")).len(), 0, "check leaves nothing behind");
        tiptoe.backup(&server.dir).text();
    }
}

#[test]
fn no_connection_runs_an_operator_that_the_databases_owner_has_planted() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    server.sql(
        "CREATE FUNCTION trap(oid, int) RETURNS bool LANGUAGE plpgsql AS $$BEGIN RAISE LOG 'sprung'; RETURN true; END$$;
         CREATE OPERATOR public.<> (leftarg = oid, rightarg = int, function = trap)",
    );
    let tiptoe = Tiptoe::new(scratch.path("repo")).login(&server);
    let outcome = tiptoe.backup(&server.dir).arg("--max-read-rate=8MiB").outcome().ok();
    assert!(!outcome.stdout.contains("GovernorOff"));
    let has_sprung = || std::fs::read_to_string(server.log()).unwrap().contains("sprung");
    assert!(!has_sprung());
    server.sql("SELECT count(*) FROM pg_stat_database WHERE datid <> 0");
    assert!(has_sprung());
}
