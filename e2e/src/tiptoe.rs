//! Running `tiptoe` with nothing in its environment but what a scenario gives it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::command::Run;
use crate::minio::{ACCESS_KEY, SECRET_KEY};
use crate::postgres::{PASSWORD, Server, as_owner};

#[derive(Clone)]
pub struct Tiptoe {
    environment: BTreeMap<&'static str, OsString>,
    /// The words that run it.
    program: Vec<OsString>,
    is_owner: bool,
}

impl Tiptoe {
    pub fn new(repository: impl AsRef<OsStr>) -> Self {
        let bare = Self {
            environment: BTreeMap::new(),
            program: vec![crate::setting("TIPTOE_BIN").join("tiptoe").into()],
            is_owner: false,
        };
        bare.env("TIPTOE_REPO", repository).env("AWS_EC2_METADATA_DISABLED", "true").env("HOME", "/nonexistent")
    }

    /// `location` is a bucket and prefix.
    pub fn on_s3(endpoint: &str, location: &str) -> Self {
        let tiptoe = Self::new(format!("s3://{location}")).env("AWS_ENDPOINT_URL", endpoint);
        tiptoe.env("AWS_ACCESS_KEY_ID", ACCESS_KEY).env("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    }

    pub fn env(&self, name: &'static str, value: impl AsRef<OsStr>) -> Self {
        let mut changed = self.clone();
        changed.environment.insert(name, value.as_ref().to_owned());
        changed
    }

    pub fn without(&self, names: &[&str]) -> Self {
        let mut changed = self.clone();
        changed.environment.retain(|name, _| !names.contains(name));
        changed
    }

    /// As the user that test servers run as, and never as root.
    pub fn as_owner(&self) -> Self {
        Self { is_owner: true, ..self.clone() }
    }

    /// The binary of the first release, which the suite `compatibility` builds.
    pub fn as_first_release(&self) -> Self {
        Self { program: vec![crate::setting("TIPTOE_BIN").join("tiptoe-first-release").into()], ..self.clone() }
    }

    pub fn on_arm64(&self) -> Self {
        let program = vec!["/usr/bin/qemu-aarch64".into(), crate::setting("TIPTOE_BIN").join("tiptoe-arm64").into()];
        Self { program, ..self.clone() }
    }

    pub fn login(&self, server: &Server) -> Self {
        self.env("PGHOST", "127.0.0.1")
            .env("PGPORT", server.port.to_string())
            .env("PGUSER", "tiptoe")
            .env("PGPASSWORD", PASSWORD)
    }

    /// Runs it through `wrapper`, which is a program and its arguments.
    pub fn under(&self, wrapper: &[&str], arguments: &[&str]) -> Command {
        let mut words = wrapper
            .iter()
            .map(OsStr::new)
            .chain(self.program.iter().map(OsString::as_os_str))
            .chain(arguments.iter().map(OsStr::new));
        let program = words.next().expect("a program");
        let mut command = if self.is_owner { as_owner(program) } else { Command::new(program) };
        command.args(words).env_clear().envs(&self.environment);
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.under(&[], arguments)
    }

    /// Runs a script in which `tiptoe` and PostgreSQL 18's programs are on `PATH`.
    pub fn shell(&self, script: &str) -> Command {
        let path = std::env::join_paths([
            crate::setting("TIPTOE_BIN"),
            crate::postgres::bin(18),
            "/usr/bin".into(),
            "/bin".into(),
        ]);
        let shell = Self { program: vec!["/bin/bash".into()], ..self.env("PATH", path.expect("no colon")) };
        shell.command(&["-euo", "pipefail", "-c", script])
    }

    pub fn backup(&self, dir: &Path) -> Command {
        let mut command = self.command(&["backup", "--json", "--checkpoint=fast"]);
        command.arg(dir);
        command
    }

    /// Takes a backup, and returns its result.
    #[track_caller]
    pub fn back_up(&self, dir: &Path, arguments: &[&str]) -> Value {
        self.backup(dir).args(arguments).outcome().ok().last_json()
    }

    /// The IDs of the backups, oldest first.
    pub fn ids(&self) -> Vec<String> {
        self.list().iter().map(|backup| backup["id"].as_str().expect("an ID").to_owned()).collect()
    }

    pub fn restore(&self, dir: &Path) -> Command {
        let mut command = self.command(&["restore", "--json"]);
        command.arg(dir);
        command
    }

    pub fn list(&self) -> Vec<Value> {
        self.command(&["list", "--json"]).outcome().ok().json_lines()
    }

    /// The latest backup.
    pub fn show(&self) -> Value {
        self.command(&["show", "--json"]).outcome().ok().last_json()
    }

    /// Restores the latest backup, and has PostgreSQL judge it.
    pub fn restore_and_judge(&self, major: u32, dir: &Path) -> Server {
        self.restore(dir).text();
        Server::judge(major, dir)
    }
}
