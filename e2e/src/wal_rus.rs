//! wal-rus, which writes wal-g's format.

use std::path::{Path, PathBuf};

use crate::command::Run;
use crate::minio::{ACCESS_KEY, SECRET_KEY};
use crate::postgres::{Server, as_owner};

pub fn program() -> PathBuf {
    crate::setting("TIPTOE_TOOLS").join("wal-rus/bin/walrus")
}

/// The lines of a `wal-g.env` for a prefix of the bucket `backups`.
pub fn in_bucket(endpoint: &str, prefix: &str) -> String {
    format!(
        "WALG_S3_PREFIX=s3://backups/{prefix}\nAWS_ENDPOINT={endpoint}\nAWS_S3_FORCE_PATH_STYLE=true\n\
         AWS_REGION=us-east-1\nAWS_ACCESS_KEY_ID={ACCESS_KEY}\nAWS_SECRET_ACCESS_KEY={SECRET_KEY}"
    )
}

/// Writes the settings to `env_file`, and has the server archive by them.
pub fn set_up(server: &Server, env_file: &Path, settings: &str) {
    std::fs::write(env_file, format!("{settings}\nAWS_EC2_METADATA_DISABLED=true\n")).expect("our own directory");
    let push = format!("{} wal-push %p --config {}", program().display(), env_file.display());
    server.configure(&format!("archive_mode = on\narchive_command = '{push}'"));
    server.restart();
}

pub fn archive_all(server: &Server) {
    let last = server.sql("SELECT pg_walfile_name(pg_switch_wal() - 1)");
    server.wait_for(&format!("last_archived_wal >= '{last}' FROM pg_stat_archiver"));
}

pub fn back_up(server: &Server, env_file: &Path) {
    archive_all(server);
    let mut push = as_owner(program());
    push.env_clear().args(["backup-push", "--fast"]).arg(&server.dir).arg("--config").arg(env_file);
    push.envs([("PGHOST", "127.0.0.1"), ("PGUSER", "postgres"), ("PGDATABASE", "postgres"), ("PGSSLMODE", "disable")]);
    push.env("PGPORT", server.port.to_string()).text();
    archive_all(server);
}
