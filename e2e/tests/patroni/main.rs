//! tiptoe beside the real Patroni: three members under writes, and the manual's recipes for replicas and a bootstrap.

mod cluster;

use cluster::{Member, Site};
use serde_json::json;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::shipper::Shipper;
use tiptoe_e2e::{manual, wait};

const MARKS: &str = "SELECT string_agg(mark, ',' ORDER BY n) FROM marks";

/// Commits a word while pgbench writes, and returns a time after it.
fn mark(primary: &Member, word: &str) -> String {
    let _load = primary.server.write_load();
    primary.server.sql(&format!("INSERT INTO marks (mark) VALUES ('{word}'); SELECT clock_timestamp()"))
}

fn create_tables(server: &Server) {
    server.load_pgbench(1);
    server.sql("CREATE TABLE marks (n serial, mark text)");
}

/// Adds a member that Patroni has tiptoe build.
fn add_replica(site: &Site, scope: &str, name: &str) -> Member {
    let replica = site.start_member(scope, name, "bootstrap:");
    replica.wait_until("replica");
    assert!(replica.log().contains("replica has been created using tiptoe"), "{}", replica.log());
    replica
}

/// Runs the same timer on each member, and asserts that it takes one backup.
fn run_timers(site: &Site, members: &[&Member]) {
    let backups_before = site.tiptoe.list().len();
    for member in members {
        site.tiptoe.login(&member.server).back_up(&member.server.dir, &["--only-on=primary"]);
    }
    assert_eq!(site.tiptoe.list().len(), backups_before + 1);
}

#[test]
fn one_window_lasts_through_a_switchover_restarts_and_a_failover() {
    let site = Site::start();
    let ship = |member: &Member| Shipper::start(&site.tiptoe, &member.server, &[]);
    let first = site.create_cluster("orders", "first");
    create_tables(&first.server);
    let first_shipper = ship(&first);
    run_timers(&site, &[&first]);
    let load = first.server.write_load();
    let [second, third] = ["second", "third"].map(|name| add_replica(&site, "orders", name));
    let mut shippers = [first_shipper, ship(&second), ship(&third)];
    let mut moments = vec![(mark(&first, "a"), "a")];

    first.ask("switchover", &json!({"leader": "first", "candidate": "second"}).to_string());
    second.wait_until("primary");
    first.wait_until("replica");
    drop(load);
    moments.push((mark(&second, "b"), "a,b"));
    run_timers(&site, &[&first, &second, &third]);

    let load = second.server.write_load();
    for (member, role) in [(&first, "replica"), (&third, "replica"), (&second, "primary")] {
        member.ask("restart", "{}");
        member.wait_until(role);
    }
    drop(load);
    moments.push((mark(&second, "c"), "a,b,c"));

    let load = second.server.write_load();
    for replica in [&first, &third] {
        replica.server.wait_for("count(*) = 3 FROM marks");
    }
    shippers[1].process.signal(rustix::process::Signal::KILL);
    second.crash();
    let (leader, shipper) = wait::for_value("a new leader", || {
        [(&first, 0), (&third, 2)].into_iter().find(|(member, _)| member.is("primary"))
    });
    leader.wait_until("primary");
    drop(load);
    moments.push((mark(leader, "d"), "a,b,c,d"));
    mark(leader, "e");
    shippers[shipper].catch_up(&leader.server);

    let verified = site.tiptoe.command(&["verify", "--json"]).outcome().ok().json_lines();
    let windows: Vec<_> = verified.iter().filter(|line| line["event"] == "window").collect();
    let newest_timeline = windows.iter().filter_map(|window| window["timeline"].as_u64()).max().unwrap();
    assert_eq!(windows.iter().filter(|window| window["timeline"] == newest_timeline).count(), 1, "{windows:#?}");
    assert!(windows.iter().all(|window| window["gapUntilLsn"].is_null()), "{windows:#?}");
    let oldest_backup = site.tiptoe.ids().remove(0);
    for (number, (time, marks)) in moments.iter().enumerate() {
        let dir = site.scratch.path(&format!("restored-{number}"));
        site.tiptoe.restore(&dir).args(["--backup", &oldest_backup, "--target-time", time]).text();
        let restored = Server::on(18, &dir);
        restored.configure(&format!("port = {}", restored.port));
        restored.start();
        restored.wait_for("NOT pg_is_in_recovery()");
        assert_eq!(restored.sql(MARKS), *marks);
        restored.assert_balanced_with_at_least(20);
    }
}

#[test]
fn a_lost_cluster_comes_back_under_patroni_at_a_chosen_time_and_archives_again() {
    let site = Site::start();
    let lost = site.create_cluster("orders", "lost");
    create_tables(&lost.server);
    let mut shipper = Shipper::start(&site.tiptoe, &lost.server, &[]);
    run_timers(&site, &[&lost]);
    let time = mark(&lost, "kept");
    mark(&lost, "unwanted");
    shipper.catch_up(&lost.server);
    drop(shipper);
    lost.crash();

    let recipe = manual::block("yaml", "method: tiptoe").replace("2026-03-01 14:30:00+00", &time);
    let reborn = site.start_member("orders-again", "reborn", &recipe);
    reborn.wait_until("primary");
    assert_eq!(reborn.server.sql(MARKS), "kept");

    let mut shipper = Shipper::start(&site.tiptoe, &reborn.server, &[]);
    mark(&reborn, "new");
    shipper.catch_up(&reborn.server);
    let replica = add_replica(&site, "orders-again", "follower");
    mark(&reborn, "streamed");
    replica.server.wait_for("count(*) = 3 FROM marks");
    assert_eq!(replica.server.sql(MARKS), "kept,new,streamed");
    replica.server.assert_balanced_with_at_least(20);
}
