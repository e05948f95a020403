//! Runs Argo CD's controller and repository server on the lab's network, with a Git repository in a directory.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tiptoe_e2e::command::{Run, Running, free_port};
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::kube::Namespace;
use tiptoe_e2e::{project, setting};

const KINDS_WITH_HEALTH: [&str; 4] = ["BackupPolicy", "Backup", "Restore", "Clone"];

/// The fields are dropped in order, so `scratch` goes last.
pub struct Argo {
    processes: Vec<Running>,
    namespace: Namespace,
    scratch: Scratch,
}

/// Argo CD's binary does not hold its definitions, and needs no schema in them.
fn definition(kind: &str, plural: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.argoproj.io")},
        "spec": {
            "group": "argoproj.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

fn argo_object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

impl Argo {
    pub fn start() -> Self {
        let mut argo = Self { processes: Vec::new(), namespace: Namespace::new("argocd"), scratch: Scratch::default() };
        argo.configure();
        fs::create_dir(argo.work_tree()).unwrap();
        argo.git(&["init", "--initial-branch=main"]);

        let [redis_port, repository_port] = [free_port(), free_port()];
        argo.spawn("redis-server", &format!("redis-server --bind 127.0.0.1 --port {redis_port} --save ''"));
        let redis = format!("--redis 127.0.0.1:{redis_port}");
        let repository_server = format!("argocd {redis} --address 127.0.0.1 --port {repository_port}");
        argo.spawn("argocd-repo-server", &repository_server);
        let controller = format!("argocd {redis} --repo-server 127.0.0.1:{repository_port} --namespace argocd");
        argo.spawn("argocd-application-controller", &controller);
        argo
    }

    /// Gives Argo CD its definitions, a project, and the health check as the manual says to.
    fn configure(&self) {
        let namespace = &self.namespace;
        for (kind, plural) in [("Application", "applications"), ("AppProject", "appprojects")] {
            namespace.apply(definition(kind, plural)).ok();
            namespace.kubectl(&["wait", "--for=condition=Established", &format!("crd/{plural}.argoproj.io")]).text();
        }
        let script = fs::read_to_string(project("deploy/argocd-health.lua")).unwrap();
        let checks =
            KINDS_WITH_HEALTH.map(|kind| (format!("resource.customizations.health.tiptoe.dev_{kind}"), &*script));
        let metadata = |name| json!({"name": name, "labels": {"app.kubernetes.io/part-of": "argocd"}});
        let everything = json!({
            "sourceRepos": ["*"],
            "destinations": [{"server": "*", "namespace": "*"}],
            "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
        });
        for object in [
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("argocd-cm"), "data": Value::from_iter(checks)}),
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata("argocd-secret"), "stringData": {"server.secretkey": "lab"}}),
            argo_object("AppProject", "default", everything),
        ] {
            namespace.apply(object).ok();
        }
    }

    /// Runs one of the programs, with its output in a log of that name.
    fn spawn(&mut self, name: &str, command_line: &str) {
        let programs = setting("TIPTOE_TOOLS").join("argocd/bin");
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec {}/{command_line} >{name}.log 2>&1", programs.display())]);
        shell.current_dir(self.scratch.path(""));
        shell.envs([("ARGOCD_BINARY_NAME", name), ("ARGOCD_FAKE_IN_CLUSTER", "true"), ("ARGOCD_GPG_ENABLED", "false")]);
        for variable in ["HOME", "TMPDIR", "ARGOCD_PLUGINSOCKFILEPATH", "ARGOCD_SSH_DATA_PATH", "ARGOCD_TLS_DATA_PATH"]
        {
            shell.env(variable, self.scratch.path(""));
        }
        self.processes.push(shell.start());
    }

    pub fn work_tree(&self) -> PathBuf {
        self.scratch.path("git")
    }

    fn git(&self, arguments: &[&str]) -> String {
        let identity = ["-c", "user.name=lab", "-c", "user.email=lab@example.com"];
        Command::new("git").current_dir(self.work_tree()).args(identity).args(arguments).text()
    }

    /// Commits the work tree.
    pub fn commit(&self) {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--message=change"]);
    }

    /// Has the folder `name` of the repository synced into the namespace of that name.
    pub fn add_application(&self, name: &str, mut source: Value) {
        source["repoURL"] = json!(format!("file://{}", self.work_tree().display()));
        source["path"] = json!(name);
        let spec = json!({
            "project": "default",
            "source": source,
            "destination": {"server": "https://kubernetes.default.svc", "namespace": name},
            "syncPolicy": {"automated": {"prune": true, "selfHeal": true}, "syncOptions": ["CreateNamespace=true"]},
        });
        self.namespace.apply(argo_object("Application", name, spec)).ok();
    }

    /// Waits until the application is in sync with the last commit and has this health, and returns its status.
    #[track_caller]
    pub fn wait_for(&self, application: &str, health: &str) -> Value {
        let what = format!("applications.argoproj.io/{application}");
        let revision = self.git(&["rev-parse", "HEAD"]);
        let refresh = "argocd.argoproj.io/refresh";
        let mut found = self.namespace.wait_for(&what, |found| {
            let status = &found["status"];
            let is_synced = status["sync"]["status"] == "Synced" && status["sync"]["revision"] == revision;
            let is_settled =
                is_synced && status["operationState"]["phase"] == "Succeeded" && found["operation"].is_null();
            // Left alone, Argo CD would look at the repository only every few minutes.
            if !is_synced && found["metadata"]["annotations"][refresh].is_null() {
                self.namespace.kubectl(&["annotate", &what, &format!("{refresh}=hard")]).outcome();
            }
            is_settled && status["health"]["status"] == health
        });
        found["status"].take()
    }
}

impl Drop for Argo {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.namespace.kubectl(&["describe", "applications.argoproj.io"]).outcome().stdout);
            let mut tail = Command::new("sh");
            eprintln!("{}", tail.args(["-c", "tail *.log"]).current_dir(self.scratch.path("")).outcome().stdout);
        }
    }
}
