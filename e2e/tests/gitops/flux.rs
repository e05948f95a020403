//! Runs Flux's source, kustomize and helm controllers. `FLUX` names a directory with those and their definitions.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tiptoe_e2e::command::{Run, free_port};
use tiptoe_e2e::http::{self, Reply, Request};
use tiptoe_e2e::kube::condition;
use tiptoe_e2e::setting;

use crate::site::{Controller, Health, Site};

pub struct Flux<'a>(pub &'a Site);

/// Flux fetches only over HTTP or SSH, so Git's own CGI program answers.
fn answer_as_git(work_tree: &Path, request: &Request) -> Reply {
    let mut words = request.head.split(' ');
    let (method, target) = (words.next().unwrap(), words.next().unwrap());
    let mut backend = Command::new("git");
    backend.arg("http-backend").env("GIT_PROJECT_ROOT", work_tree).env("GIT_HTTP_EXPORT_ALL", "1");
    backend.env("REQUEST_METHOD", method).env("PATH_INFO", request.path());
    backend.env("QUERY_STRING", target.split_once('?').unwrap_or_default().1);
    backend.env("CONTENT_TYPE", request.header("content-type").unwrap_or_default());
    let mut backend = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    backend.stdin.take().unwrap().write_all(&request.body).unwrap();
    let answer = backend.wait_with_output().unwrap().stdout;
    Reply::Bytes([b"HTTP/1.1 200 OK\r\nConnection: close\r\n", &answer[..]].concat())
}

pub fn start(site: &mut Site) {
    let dir = setting("FLUX");
    site.namespace.kubectl(&["apply", "--server-side", "--filename"]).arg(&dir).text();
    site.namespace.kubectl(&["wait", "--for=condition=Established", "--filename"]).arg(&dir).text();
    let storage = format!("127.0.0.1:{}", free_port());
    let storage_path = site.scratch.path("artifacts");
    let storage_options =
        format!("--storage-path {} --storage-addr {storage} --storage-adv-addr {storage}", storage_path.display());
    fs::create_dir(storage_path).unwrap();
    for (name, options) in [("source", &*storage_options), ("kustomize", ""), ("helm", "")] {
        let program = dir.join(format!("{name}-controller"));
        let command_line =
            format!("{} --metrics-addr 0 --health-addr 0 --max-retry-delay 2s {options}", program.display());
        site.spawn(name, &command_line, &[]);
    }

    let work_tree = site.work_tree();
    let url = http::serve(move |request| answer_as_git(&work_tree, request));
    Flux(site).apply(
        "source.toolkit.fluxcd.io/v1",
        "GitRepository",
        json!({"url": format!("{url}/.git"), "ref": {"branch": "main"}}),
    );
}

impl Flux<'_> {
    fn apply(&self, api_version: &str, kind: &str, mut spec: Value) {
        spec["interval"] = json!("2s");
        self.0
            .namespace
            .apply(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "lab"}, "spec": spec}))
            .ok();
    }
}

impl Controller for Flux<'_> {
    fn install_chart(&self, values: Value) {
        let spec = json!({
            "chart": {"spec": {"chart": "./tiptoe", "sourceRef": {"kind": "GitRepository", "name": "lab"}}},
            "releaseName": "tiptoe",
            "targetNamespace": "tiptoe",
            "install": {"createNamespace": true},
            "driftDetection": {"mode": "enabled"},
            "values": values,
        });
        self.apply("helm.toolkit.fluxcd.io/v2", "HelmRelease", spec);
        let chart = fs::read_to_string(self.0.work_tree().join("tiptoe/Chart.yaml")).unwrap();
        let version = chart.lines().find_map(|line| line.strip_prefix("version: ")).unwrap();
        self.0.namespace.wait_for("helmrelease/lab", |release| {
            let status = &release["status"];
            let is_current = status["observedGeneration"] == release["metadata"]["generation"]
                && status["history"][0]["chartVersion"] == version;
            is_current && condition(release, "Ready")["status"] == "True"
        });
    }

    fn follow_folder(&self) {
        let spec = json!({
            "sourceRef": {"kind": "GitRepository", "name": "lab"},
            "path": "./gitops",
            "targetNamespace": "gitops",
            "prune": true,
            "wait": true,
            "timeout": "30s",
        });
        self.apply("kustomize.toolkit.fluxcd.io/v1", "Kustomization", spec);
    }

    fn wait_for(&self, health: Health) {
        let words = match health {
            Health::Sound => "Applied revision",
            Health::FailedOnce => "BackupPolicy/gitops/orders status: 'InProgress'",
            Health::FailedTwice => "stalled resources: [BackupPolicy/gitops/orders",
        };
        let commit = self.0.last_commit();
        self.0.namespace.wait_for("kustomization/lab", |kustomization| {
            let is_current = kustomization["status"]["lastAttemptedRevision"].to_string().contains(&commit);
            is_current && condition(kustomization, "Ready")["message"].to_string().contains(words)
        });
    }

    fn assert_no_drift(&self) {
        // An Event has a line for each object, and kubectl's table would show only the first.
        let events = self.0.namespace.kubectl(&["get", "events", "--output=jsonpath={.items[*].message}"]).text();
        assert!(events.contains("BackupPolicy/gitops/orders created"), "{events}");
        assert!(!events.contains("orders configured") && !events.contains("drifted"), "{events}");
    }
}
