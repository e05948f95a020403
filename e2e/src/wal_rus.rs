//! Makes backups and WAL archives in wal-g's format, with the program wal-rus.

use std::path::{Path, PathBuf};

use crate::command::Run;
use crate::minio::{ACCESS_KEY, SECRET_KEY};
use crate::postgres::{Server, as_owner};

/// Returns the path of the wal-rus binary.
pub fn program() -> PathBuf {
    crate::setting("TIPTOE_TOOLS").join("wal-rus/bin/walrus")
}

/// Returns the lines of a `wal-g.env` that stores under `prefix` in the bucket `backups`.
pub fn in_bucket(endpoint: &str, prefix: &str) -> String {
    format!(
        "WALG_S3_PREFIX=s3://backups/{prefix}\nAWS_ENDPOINT={endpoint}\nAWS_S3_FORCE_PATH_STYLE=true\n\
         AWS_REGION=us-east-1\nAWS_ACCESS_KEY_ID={ACCESS_KEY}\nAWS_SECRET_ACCESS_KEY={SECRET_KEY}"
    )
}

/// Writes `settings` to `env_file`, and restarts the server with an `archive_command` that runs wal-rus by them.
pub fn set_up(server: &Server, env_file: &Path, settings: &str) {
    std::fs::write(env_file, format!("{settings}\nAWS_EC2_METADATA_DISABLED=true\n")).expect("our own directory");
    let push = format!("{} wal-push %p --config {}", program().display(), env_file.display());
    server.configure(&format!("archive_mode = on\narchive_command = '{push}'"));
    server.restart();
}

/// Finishes the current WAL segment, and waits until the server has archived it.
pub fn archive_all(server: &Server) {
    let last_segment = server.sql("SELECT pg_walfile_name(pg_switch_wal() - 1)");
    server.wait_for(&format!("last_archived_wal >= '{last_segment}' FROM pg_stat_archiver"));
}

/// Takes a backup with the settings in `env_file`, and waits until the WAL that it needs is archived.
pub fn back_up(server: &Server, env_file: &Path) {
    archive_all(server);
    let mut push = as_owner(program());
    push.args(["backup-push", "--fast"]).arg(&server.dir).arg("--config").arg(env_file);
    push.env_clear().env("PGPORT", server.port.to_string());
    push.envs([("PGHOST", "127.0.0.1"), ("PGUSER", "postgres"), ("PGDATABASE", "postgres"), ("PGSSLMODE", "disable")]);
    push.text();
    archive_all(server);
}
