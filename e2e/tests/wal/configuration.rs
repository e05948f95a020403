//! Configuration that lies outside the data directory, or behind links, is in the backup.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use tiptoe_e2e::command::Run;
use tiptoe_e2e::postgres::Server;

use crate::Site;

const SETTINGS: &str = "SELECT current_setting('work_mem'), current_setting('temp_buffers'), count(*)
                        FROM pg_hba_file_rules WHERE user_name = '{tiptoe}'";

#[test]
fn links_in_the_data_directory() {
    let site = Site::new(18);
    let primary = &site.primary;
    let etc = site.scratch.path("etc");
    primary.configure("include_dir = 'conf.d'\ninclude 'nested/more.conf'");
    fs::create_dir_all(etc.join("conf.d")).unwrap();
    fs::create_dir(primary.dir.join("nested")).unwrap();
    fs::write(etc.join("conf.d/memory.conf"), "work_mem = 7MB").unwrap();
    fs::write(etc.join("more"), "temp_buffers = 9MB").unwrap();
    fs::rename(primary.dir.join("pg_hba.conf"), etc.join("pg_hba.conf")).unwrap();
    for (target, link) in [("conf.d", "conf.d"), ("pg_hba.conf", "pg_hba.conf"), ("more", "nested/more.conf")] {
        symlink(etc.join(target), primary.dir.join(link)).unwrap();
    }
    primary.restart();

    site.back_up(primary, "full");
    site.back_up(primary, "incremental");

    primary.stop();
    fs::remove_dir_all(&etc).unwrap();
    assert_eq!(site.restore(&[]).server.sql(SETTINGS), "7MB|9MB|1");

    site.tiptoe.restore(&primary.dir).arg("--delta").text();
    assert_eq!(Server::judge(18, &primary.dir).sql(SETTINGS), "7MB|9MB|1");
}

#[test]
fn debians_layout() {
    let site = Site::new(16);
    let primary = &site.primary;
    let etc = site.scratch.path("etc");
    let shared = site.scratch.path("shared.conf");
    primary.stop();
    fs::create_dir_all(etc.join("conf.d")).unwrap();
    fs::write(&shared, "work_mem = 7MB\ntemp_buffers = 9MB").unwrap();

    let data = primary.dir.display();
    let at = etc.display();
    let pid_file = site.scratch.path("main.pid");
    primary.configure(&format!(
        "data_directory = '{data}'\nhba_file = '{at}/pg_hba.conf'\nident_file = '{at}/pg_ident.conf'
         external_pid_file = '{}'\ninclude_dir = 'conf.d'\ninclude '{}'",
        pid_file.display(),
        shared.display(),
    ));
    for name in ["postgresql.conf", "pg_hba.conf", "pg_ident.conf"] {
        fs::rename(primary.dir.join(name), etc.join(name)).unwrap();
    }
    fs::write(primary.dir.join("pg_hba.conf"), "# The server does not read this one.").unwrap();

    primary.pg_ctl_start().arg(format!("--options=-c config_file={at}/postgresql.conf")).text();
    site.back_up(primary, "base");
    let sources_pid = fs::read(&pid_file).unwrap();

    fs::remove_dir_all(&etc).unwrap();
    fs::remove_file(&shared).unwrap();
    assert_eq!(site.restore(&[]).server.sql(SETTINGS), "7MB|9MB|1");
    assert_eq!(fs::read(&pid_file).unwrap(), sources_pid);
}

#[test]
fn what_cannot_be_read_is_named_and_the_copy_starts_without_it() {
    let site = Site::new(18);
    let primary = &site.primary;
    let secret = site.scratch.path("secret.conf");
    fs::write(&secret, "work_mem = 7MB").unwrap();
    fs::set_permissions(&secret, fs::Permissions::from_mode(0o000)).unwrap();
    symlink(&secret, primary.dir.join("linked.conf")).unwrap();
    primary.configure("include 'linked.conf'\ninclude_dir '/gone'\nssl = on\nssl_cert_file = '/gone/server.crt'");

    let said = site.tiptoe.login(primary).backup(&primary.dir).text();
    assert!(said.contains("linked.conf ("), "{said}");
    assert!(said.contains("/gone ("), "{said}");

    let dir = site.new_dir();
    let said = site.tiptoe.restore(&dir).text();
    assert!(said.contains("TlsOff"), "{said}");
    assert!(said.contains("no longer needs linked.conf"), "{said}");
    assert_eq!(Server::judge(18, &dir).sql("SHOW work_mem"), "4MB");
}
