//! The manual's commands for opening a moment are run as they stand, with only their example paths replaced.

use std::fs;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::manual::{ON_A_MOMENT, block};

use crate::Site;

#[test]
fn each_command_does_what_the_page_says() {
    let [history, extract, open, mount] = ON_A_MOMENT;
    let site = Site::new(18);
    site.sql("CREATE TABLE orders AS SELECT generate_series(1, 500) AS id");
    let mut shipper = site.start_shipping();
    site.sql("DELETE FROM orders WHERE id > 300");
    shipper.catch_up(&site.primary);
    let user = site.tiptoe.login(&site.primary);
    let run = |script: &str| user.shell(script).current_dir(site.scratch.path("")).text();

    assert!(run(&block("sh", history)).contains("--table public.orders --into dbname=postgres --as-schema recovered"));
    run(&block("sh", extract));
    assert!(fs::read_to_string(site.scratch.path("orders.sql")).unwrap().contains("CREATE TABLE public.orders"));
    assert_eq!(site.sql("SELECT count(*) FROM recovered.orders"), "300");
    assert_eq!(run("tiptoe open --scratch relative/work -- psql -Atc 'SELECT 1'"), "1");
    assert!(run(&block("sh", open)).contains("300"));

    let as_owner = "setpriv --reuid=nobody --regid=nogroup --clear-groups";
    let start = block("sh", mount)
        .replace("/mnt/pg", "mounted")
        .replace("/dat/18/data", "kept")
        .replace("pg_ctl", &format!("{as_owner} pg_ctl -l log"));
    let use_and_stop = format!(
        "timeout 60 sh -c 'until pg_isready -q; do sleep 0.1; done'; psql -U postgres -Atc 'SELECT count(*) FROM orders' >count; {as_owner} pg_ctl stop -D mounted; kill %1; wait"
    );
    site.primary.stop();
    run(&format!("{start}{use_and_stop}"));
    assert_eq!(fs::read_to_string(site.scratch.path("count")).unwrap(), "300\n");
}
