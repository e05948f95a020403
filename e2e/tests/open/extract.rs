//! `tiptoe extract` puts tables or a database back, whatever they are called, and never harms what is there.

use std::process::Command;

use rustix::process::Signal;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::wait;

use crate::{Site, digest_of};

impl Site {
    /// A command that extracts from the backup `base`, and loads into the primary.
    fn put_back(&self, database: &str, arguments: &[&str]) -> Command {
        let mut command = self.tiptoe.command(&["extract", "--backup=base", "--into", &self.conninfo()]);
        command.arg(format!("--database={database}")).args(arguments);
        command
    }
}

#[test]
fn a_table_comes_back_in_its_place_or_beside_the_live_one() {
    for major in [14, 18] {
        let site = Site::new(major);
        site.sql(
            "CREATE SCHEMA shop; CREATE TABLE shop.orders (id serial PRIMARY KEY, n int REFERENCES t, note text) PARTITION BY RANGE (id);
             CREATE TABLE shop.low PARTITION OF shop.orders FOR VALUES FROM (0) TO (50);
             CREATE TABLE shop.high PARTITION OF shop.orders DEFAULT;
             CREATE STATISTICS shop.pairs ON id, n FROM shop.low;
             INSERT INTO shop.orders (n, note) SELECT n, (SELECT string_agg(v, '') FROM t WHERE t.n < 400 + g.n) FROM t g WHERE n <= 100",
        );
        let orders = site.sql(&digest_of("shop.orders"));
        let low = site.sql(&digest_of("shop.low"));
        site.back_up("base");

        site.sql("DELETE FROM shop.orders WHERE id > 10");
        site.put_back("postgres", &["--table=orders"])
            .outcome()
            .fails(1, &["nothing was loaded", "already exists", "--as-schema"]);
        site.put_back("postgres", &["--table=shop.orders", "--as-schema=rescued"]).text();
        site.put_back("postgres", &["--table=low", "--as-schema=one partition"]).text();
        assert_eq!(site.sql(&digest_of("rescued.orders")), orders);
        assert_eq!(site.sql(&digest_of("\"one partition\".low")), low);
        assert_eq!(site.sql("SELECT count(*) FROM shop.orders"), "10");

        // The copies hold on to no live table.
        site.sql("DROP SCHEMA shop CASCADE");
        assert_eq!(site.sql("SELECT count(*) FROM pg_constraint WHERE confrelid = 't'::regclass"), "0");
        assert_eq!(
            site.put_back("postgres", &["--table=orders", "--json"]).outcome().ok().last_json()["tables"][2],
            "shop.orders"
        );
        assert_eq!(site.sql(&digest_of("shop.orders")), orders);
        assert_eq!(site.sql("INSERT INTO shop.orders (n) VALUES (1) RETURNING id"), "101");
        site.assert_nothing_is_left();
    }
}

#[test]
fn a_dropped_partition_goes_back_under_its_parent_and_fires_no_trigger() {
    for major in [14, 18] {
        let site = Site::new(major);
        site.sql(
            "CREATE TABLE events (n int REFERENCES t, day date, PRIMARY KEY (n, day)) PARTITION BY RANGE (day);
             CREATE TABLE may PARTITION OF events FOR VALUES FROM ('2026-05-01') TO ('2026-06-01');
             CREATE TABLE rest PARTITION OF events DEFAULT; INSERT INTO events SELECT n, '2026-05-01'::date + n FROM t WHERE n < 99;
             CREATE TABLE notes (n int, day date, FOREIGN KEY (n, day) REFERENCES events); INSERT INTO notes VALUES (1, '2026-05-02');
             CREATE TABLE audit (); CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.audit DEFAULT VALUES; RETURN NULL; END';
             CREATE TRIGGER audit AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION audit();
             ALTER DATABASE postgres SET datestyle = 'SQL, DMY'",
        );
        let events = site.sql(&digest_of("events"));
        site.back_up("base");
        site.sql("DROP TABLE may CASCADE");
        site.put_back("postgres", &["--table=may"]).env("PGOPTIONS", "-c datestyle=MDY").text();
        assert_eq!(site.sql(&digest_of("events")), events);
        assert_eq!(site.sql("INSERT INTO may VALUES (500, '2026-05-30'); SELECT count(*) FROM audit"), "1");
    }
}

#[test]
fn children_come_along_and_an_extensions_table_is_refused() {
    let site = Site::new(17);
    site.sql("CREATE DATABASE latin TEMPLATE template0 ENCODING LATIN1");
    let in_latin = |sql: &str| site.sql(&format!("\\connect latin\nSET client_encoding = UTF8; {sql}"));
    in_latin("CREATE TABLE größe (v text); CREATE TABLE child () INHERITS (größe); INSERT INTO child VALUES ('süß')");
    in_latin("CREATE TABLE member (); ALTER EXTENSION plpgsql ADD TABLE member");
    site.back_up("base");
    site.put_back("latin", &["--table=größe", "--as-schema=rescued"]).text();
    assert_eq!(in_latin("TABLE rescued.größe"), "süß");
    site.put_back("latin", &["--table=member"]).outcome().fails(1, &["a part of the extension \"plpgsql\""]);
}

#[test]
fn a_load_that_is_stopped_leaves_the_live_servers_queue_for_a_lock() {
    let site = Site::new(18);
    site.primary.configure("max_prepared_transactions = 2");
    site.primary.restart();
    site.sql("CREATE TABLE child (n int REFERENCES t)");
    site.back_up("base");
    site.sql("DROP TABLE child; BEGIN; LOCK t; PREPARE TRANSACTION 'holder'");
    let waiting = || site.sql("SELECT count(*) FROM pg_locks WHERE NOT granted");

    let mut extract = site.put_back("postgres", &["--table=child"]).start();
    wait::until("the load to wait", || waiting() == "1");
    extract.signal(Signal::TERM);
    extract.finish();
    wait::until("the load to give up", || waiting() == "0");
    assert_eq!(site.sql("ROLLBACK PREPARED 'holder'; SELECT to_regclass('child') IS NULL"), "t");
    site.assert_nothing_is_left();
}

#[test]
fn a_load_that_fails_late_leaves_nothing() {
    let site = Site::new(16);
    site.sql("CREATE SCHEMA s; CREATE TABLE s.child AS SELECT n FROM t; ALTER TABLE s.child ADD FOREIGN KEY (n) REFERENCES t");
    site.back_up("base");
    site.sql("DROP SCHEMA s CASCADE; DELETE FROM t WHERE n = 7");
    site.put_back("postgres", &["--table=child"]).outcome().fails(1, &["nothing was loaded", "violates foreign key"]);
    assert_eq!(site.sql("SELECT to_regnamespace('s') IS NULL"), "t");
}

#[test]
fn a_database_is_printed_as_sql_even_while_a_prepared_transaction_locks_it() {
    let site = Site::new(17);
    site.primary.configure("max_prepared_transactions = 2");
    site.primary.restart();
    site.sql("SELECT lo_from_bytea(7777, 'large'); CREATE VIEW few AS SELECT * FROM t WHERE n < 5");
    let rows = site.sql(&digest_of("t"));
    site.sql("BEGIN; TRUNCATE t; PREPARE TRANSACTION 'it''s stuck'");
    site.back_up("base");
    site.sql("ROLLBACK PREPARED 'it''s stuck'; CREATE DATABASE copy");
    assert_eq!(site.sql_at(&["--sql=LOCK t; SELECT"], &digest_of("t")), rows);

    let script = site.tiptoe.command(&["extract", "--database=postgres"]).outcome().ok().stdout;
    let load = |script: &str| site.primary.psql().env("PGDATABASE", "copy").with_input(script);
    load(&script[..script.find("ADD CONSTRAINT").unwrap() - 30]);
    assert_eq!(
        load("SELECT count(*) FROM pg_class WHERE relname = 't'").stdout,
        "0\n",
        "a script that is cut short commits"
    );
    load(&script).ok();
    assert_eq!(load(&digest_of("t")).stdout.trim(), rows);
    assert_eq!(load("SELECT count(*), encode(lo_get(7777), 'escape') FROM few").stdout, "4|large\n");
}

#[test]
fn names_stay_text() {
    let site = Site::new(18);
    let database = "host=nowhere dbname='x' \"; --";
    let tables = ["a*", "Orders.2024", "say \"hi\"; DROP TABLE ab; --", "--table", "naïve $(x) %s \\ '", "two\nlines"];
    let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    let in_database = |sql: &str| {
        site.primary.psql().env("PGDATABASE", database).env("PGCLIENTENCODING", "UTF8").with_input(sql).ok().stdout
    };
    site.sql(&format!("CREATE DATABASE {} ENCODING UTF8 TEMPLATE template0", quoted(database)));
    for table in tables.iter().chain(&["ab"]) {
        in_database(&format!("CREATE TABLE {} AS SELECT 1 AS n", quoted(table)));
    }
    site.back_up("base");

    let mut arguments: Vec<String> = tables.iter().map(|table| format!("--table={table}")).collect();
    arguments.push("--as-schema=it's \"$$\"".into());
    site.put_back(database, &[]).args(arguments).text();
    let listed = in_database(
        "SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname LIKE 'it%' ORDER BY 1",
    );
    let mut expected = tables;
    expected.sort();
    assert_eq!(listed.trim_end(), expected.join("\n"));
}

#[test]
fn a_name_that_is_not_there_gets_the_nearest_ones() {
    let site = Site::new(15);
    site.sql("CREATE SCHEMA a; CREATE SCHEMA b; CREATE TABLE a.orders (); CREATE TABLE b.orders (); CREATE TABLE customers ()");
    site.back_up("base");
    let refusal = |database, table: &str| site.put_back(database, &["--table", table]).outcome();
    refusal("postgres", "Custmers")
        .fails(1, &["no table \"Custmers\" at that moment; the nearest are \"public.customers\""]);
    refusal("postgres", "orders").fails(1, &["several tables", "a.orders, b.orders"]);
    refusal("postgers", "t").fails(1, &["no database \"postgers\"", "the nearest are \"postgres\""]);
    site.tiptoe.command(&["extract", "--database=x", "--into=password=secret"]).outcome().fails(1, &["PGPASSWORD"]);
    site.assert_nothing_is_left();
}
