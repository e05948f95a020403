//! Plain tar unpacks an export into a directory that PostgreSQL starts on.

use std::fs::{self, File};
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::postgres::{Server, as_owner};

use crate::{ROWS, Site, start};

#[test]
fn of_an_incremental_and_of_a_delta_with_a_tablespace() {
    let site = Site::new("lz4");
    let primary = &site.primary;
    let space = site.scratch.path("space");
    let long = "long ".repeat(40);
    as_owner("mkdir").arg(&space).text();
    primary.sql(&format!("CREATE TABLESPACE space LOCATION '{}'; ALTER TABLE t SET TABLESPACE space", space.display()));
    primary.sql("CREATE TABLE big AS SELECT generate_series(1, 400000) n; CREATE INDEX ON big (n)");

    site.back_up();
    site.tiptoe.login(primary).back_up(&primary.dir, &[]);

    site.insert("exported");
    primary.sql("UPDATE big SET n = 0 WHERE n % 10000 = 0");
    as_owner("touch").arg(primary.dir.join(&long)).text();
    let delta = site.back_up();
    let incremental = site.tiptoe.login(primary).back_up(&primary.dir, &[]);
    assert_eq!(incremental["type"], "incremental");
    site.insert("later");

    for id in [&delta, incremental["id"].as_str().unwrap()] {
        let dir = site.new_dir();
        let tar = site.scratch.path("export.tar");
        let exported = site.tiptoe.command(&["export", id]).stdout(File::create(&tar).unwrap()).status().unwrap();
        assert!(exported.success());
        as_owner("mkdir").arg(&dir).text();
        Command::new("tar").arg("-xf").arg(&tar).arg("-C").arg(&dir).text();

        let link = fs::read_dir(dir.join("pg_tblspc")).unwrap().next().unwrap().unwrap().path();
        assert!(link.canonicalize().unwrap().starts_with(&dir));
        assert!(dir.join(&long).exists());

        let server = start(Server::on(18, &dir));
        assert_eq!(server.sql(ROWS), "exported");
        assert_eq!(server.sql("SELECT count(*) FROM big WHERE n = 0"), "40");
        assert_eq!(server.sql("SHOW archive_mode"), "off");
    }
}
