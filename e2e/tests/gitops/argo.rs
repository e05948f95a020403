//! Runs Argo CD's application controller and repository server.

use std::fs;

use serde_json::{Value, json};
use tiptoe_e2e::command::{Run, free_port};
use tiptoe_e2e::kube::Namespace;
use tiptoe_e2e::{project, setting};

use crate::site::{Controller, Health, Site};

const KINDS_WITH_HEALTH: [&str; 4] = ["BackupPolicy", "Backup", "Restore", "Clone"];
/// This annotation has Argo CD compare an application with Git at once. Argo CD removes it when it has done so.
const REFRESH: &str = "argocd.argoproj.io/refresh";

pub struct Argo<'a>(pub &'a Site);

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

/// Gives Argo CD its definitions, a project, and the health check as the manual says to.
fn configure(namespace: &Namespace) {
    for (kind, plural) in [("Application", "applications"), ("AppProject", "appprojects")] {
        namespace.apply(definition(kind, plural)).ok();
        namespace.kubectl(&["wait", "--for=condition=Established", &format!("crd/{plural}.argoproj.io")]).text();
    }
    let script = fs::read_to_string(project("deploy/argocd-health.lua")).unwrap();
    let checks = KINDS_WITH_HEALTH.map(|kind| (format!("resource.customizations.health.tiptoe.dev_{kind}"), &*script));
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

pub fn start(site: &mut Site) {
    configure(&site.namespace);
    let bin = setting("TIPTOE_TOOLS").join("argocd/bin").display().to_string();
    let [redis_port, repository_port] = [free_port(), free_port()];
    site.spawn("redis", &format!("{bin}/redis-server --bind 127.0.0.1 --port {redis_port} --save ''"), &[]);
    let scratch = site.scratch.path("").display().to_string();
    for (name, options) in [
        ("argocd-repo-server", format!("--address 127.0.0.1 --port {repository_port}")),
        ("argocd-application-controller", format!("--repo-server 127.0.0.1:{repository_port} --namespace argocd")),
    ] {
        let variables = [
            ("ARGOCD_BINARY_NAME", name),
            ("ARGOCD_FAKE_IN_CLUSTER", "true"),
            ("ARGOCD_GPG_ENABLED", "false"),
            ("ARGOCD_PLUGINSOCKFILEPATH", &scratch),
            ("ARGOCD_SSH_DATA_PATH", &scratch),
            ("ARGOCD_TLS_DATA_PATH", &scratch),
        ];
        site.spawn(name, &format!("{bin}/argocd --redis 127.0.0.1:{redis_port} {options}"), &variables);
    }
}

impl Argo<'_> {
    /// Has the folder `name` of the repository synced into the namespace of that name.
    fn add_application(&self, name: &str, mut source: Value) {
        source["repoURL"] = json!(format!("file://{}", self.0.work_tree().display()));
        source["path"] = json!(name);
        let spec = json!({
            "project": "default",
            "source": source,
            "destination": {"server": "https://kubernetes.default.svc", "namespace": name},
            "syncPolicy": {"automated": {"prune": true}, "syncOptions": ["CreateNamespace=true"]},
        });
        self.0.namespace.apply(argo_object("Application", name, spec)).ok();
    }

    /// Waits until the application is in sync with the last commit and has this health.
    #[track_caller]
    fn wait_for_status(&self, application: &str, health: &str) {
        let what = format!("applications.argoproj.io/{application}");
        let revision = self.0.last_commit();
        self.0.namespace.wait_for(&what, |found| {
            let status = &found["status"];
            let is_synced = status["sync"]["status"] == "Synced" && status["sync"]["revision"] == revision;
            let is_settled =
                is_synced && status["operationState"]["phase"] == "Succeeded" && found["operation"].is_null();
            // Left alone, Argo CD would look at the repository only every few minutes.
            if !is_synced && found["metadata"]["annotations"][REFRESH].is_null() {
                self.0.namespace.kubectl(&["annotate", &what, &format!("{REFRESH}=hard")]).outcome();
            }
            is_settled && status["health"]["status"] == health
        });
    }
}

impl Controller for Argo<'_> {
    fn install_chart(&self, values: Value) {
        self.add_application("tiptoe", json!({"helm": {"valuesObject": values}}));
        self.wait_for_status("tiptoe", "Healthy");
    }

    fn follow_folder(&self) {
        self.add_application("gitops", json!({}));
    }

    fn wait_for(&self, health: Health) {
        let shown = match health {
            Health::Sound => "Healthy",
            Health::FailedOnce => "Progressing",
            Health::FailedTwice => "Degraded",
        };
        self.wait_for_status("gitops", shown);
    }

    /// The applications do not heal themselves, so one that has drifted stays out of sync.
    fn assert_no_drift(&self) {
        for application in ["tiptoe", "gitops"] {
            let what = format!("applications.argoproj.io/{application}");
            self.0.namespace.kubectl(&["annotate", "--overwrite", &what, &format!("{REFRESH}=hard")]).text();
            self.0.namespace.wait_for(&what, |found| found["metadata"]["annotations"][REFRESH].is_null());
            self.wait_for_status(application, "Healthy");
        }
    }
}
