//! What either GitOps controller needs: a Git repository, a namespace, and its programs running on the lab's network.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tiptoe_e2e::command::{Run, Running};
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::kube::Namespace;

/// How the folder `gitops` is doing, by how its policy's backups have gone.
#[derive(Clone, Copy)]
pub enum Health {
    Sound,
    FailedOnce,
    FailedTwice,
}

/// Each folder of the repository goes into the namespace of its name.
pub trait Controller {
    /// Installs the chart in the folder `tiptoe`, and waits until it is healthy.
    fn install_chart(&self, values: Value);
    /// Has the folder `gitops` synced from now on.
    fn follow_folder(&self);
    /// Waits until the last commit has been applied, and the controller shows this health.
    fn wait_for(&self, health: Health);
    /// Asserts that the controller finds every object as Git has it.
    fn assert_no_drift(&self);
}

/// The fields are dropped in order, so `scratch` goes last.
pub struct Site {
    processes: Vec<Running>,
    /// The controller's own.
    pub namespace: Namespace,
    pub scratch: Scratch,
}

impl Site {
    pub fn new(namespace: &str) -> Self {
        let site = Self { processes: Vec::new(), namespace: Namespace::new(namespace), scratch: Scratch::default() };
        fs::create_dir(site.work_tree()).unwrap();
        site.git(&["init", "--initial-branch=main"]);
        site
    }

    /// Runs a program, with its output in a log of that name.
    pub fn spawn(&mut self, name: &str, command_line: &str, variables: &[(&str, &str)]) {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec {command_line} >{name}.log 2>&1")]).current_dir(self.scratch.path(""));
        shell.env("HOME", self.scratch.path("")).env("TMPDIR", self.scratch.path("")).envs(variables.iter().copied());
        self.processes.push(shell.start());
    }

    pub fn work_tree(&self) -> PathBuf {
        self.scratch.path("git")
    }

    fn git(&self, arguments: &[&str]) -> String {
        let identity = ["-c", "user.name=lab", "-c", "user.email=lab@example.com"];
        Command::new("git").current_dir(self.work_tree()).args(identity).args(arguments).text()
    }

    /// Commits the chart of the project in `source` in the place of any other, and has `controller` install it with the
    /// image `localhost/IMAGE`.
    pub fn roll_out(&self, controller: &dyn Controller, source: &Path, image: &str) {
        Command::new("rm").arg("-rf").arg(self.work_tree().join("tiptoe")).text();
        Command::new("cp").arg("-r").arg(source.join("charts/tiptoe")).arg(self.work_tree()).text();
        self.commit();
        let image = json!({"repository": format!("localhost/{image}"), "tag": "dev", "pullPolicy": "Never"});
        controller.install_chart(json!({"image": image}));
    }

    /// Commits `object` as the file `name` in the folder `gitops`.
    pub fn commit_object(&self, name: &str, object: &Value) {
        let folder = self.work_tree().join("gitops");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(name), object.to_string()).unwrap();
        self.commit();
    }

    /// Commits the work tree.
    pub fn commit(&self) {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--message=change"]);
    }

    pub fn last_commit(&self) -> String {
        self.git(&["rev-parse", "HEAD"])
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let mut tail = Command::new("sh");
            eprintln!("{}", tail.args(["-c", "tail *.log"]).current_dir(self.scratch.path("")).outcome().stdout);
        }
    }
}
