//! `tiptoe extract` puts tables or a database back, whatever they are called, and never harms what is there.

use std::process::Command;

use tiptoe_e2e::command::Run;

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
