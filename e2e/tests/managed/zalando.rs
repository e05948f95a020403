//! Zalando's operator. `ZALANDO` names a directory with its static binary, `postgres-operator`, and that release's
//! `manifests`. `SPILO_IMAGE` names an archive of the members' image, as `docker save` writes it.

use std::process::Command;

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::{Namespace, lab, merge, read_objects};
use tiptoe_e2e::setting;

use crate::lab::{kubectl, load_program, start_operator};
use crate::orders::{Manager, Orders, Origin};
use crate::patroni_api;

const CLUSTER: &str = "postgresqls.acid.zalan.do/orders";
/// Spilo has several major versions, and its newest on `PATH`. With an older one, drills and Clones must choose.
const MAJOR_VERSION: &str = "17";

pub struct Zalando {
    spilo_image: String,
}

impl Zalando {
    pub fn install() -> Self {
        let archive = setting("SPILO_IMAGE");
        lab(&["import"]).arg(&archive).text();
        let contents = Command::new("tar").arg("-xOf").arg(&archive).arg("manifest.json").text();
        let spilo_image = contents.parse::<Value>().unwrap()[0]["RepoTags"][0].as_str().unwrap().to_owned();

        let dir = setting("ZALANDO");
        load_program("zalando", &dir.join("postgres-operator"), &["postgres-operator"]);
        let apply = |name: &str| kubectl(&["apply", "--filename"]).arg(dir.join("manifests").join(name)).text();
        apply("operator-service-account-rbac.yaml");
        apply("configmap.yaml");
        // These two would have the operator and its databases ask other hosts about their users.
        let settings = json!({"data": {"enable_teams_api": "false", "pam_configuration": ""}});
        kubectl(&["patch", "configmap/postgres-operator", "--patch", &settings.to_string()]).text();

        let mut deployment = read_objects(dir.join("manifests/postgres-operator.yaml").to_str().unwrap()).remove(0);
        let image =
            json!({"image": "localhost/zalando:dev", "imagePullPolicy": "Never", "command": ["/postgres-operator"]});
        merge(&mut deployment["spec"]["template"]["spec"]["containers"][0], image);
        kubectl(&["apply", "--filename=-"]).with_input(&deployment.to_string()).ok();
        start_operator("default", "postgres-operator", json!({"name": "postgres-operator"}));
        kubectl(&["wait", "--for=create", "--timeout=180s", "crd/postgresqls.acid.zalan.do"]).text();
        kubectl(&["wait", "--for=condition=Established", "crd/postgresqls.acid.zalan.do"]).text();
        Self { spilo_image }
    }
}

impl Manager for Zalando {
    fn name(&self) -> &'static str {
        "zalando"
    }

    fn image(&self) -> &str {
        &self.spilo_image
    }

    /// The operator makes every password, so the way back has nothing but the store's keys.
    fn prepare(&self, namespace: &Namespace) {
        namespace.kubectl(&["delete", "secret/orders-login"]).text();
    }

    fn adapt(&self, cluster: &mut Value, origin: Origin) {
        let mut variables = match origin {
            Origin::Empty => Vec::new(),
            Origin::Bucket { .. } => cluster["spec"]["env"].as_array().unwrap().clone(),
        };
        // Without a provider, Spilo would look for a cloud's metadata service.
        variables.push(json!({"name": "SPILO_PROVIDER", "value": "local"}));
        variables.push(json!({"name": "PGUSER", "value": "postgres"}));
        let for_lab = json!({
            "dockerImage": self.image(),
            "env": variables,
            "volume": {"storageClass": self.name()},
            "patroni": {"loop_wait": 2},
            "postgresql": {"version": MAJOR_VERSION, "parameters": {"checkpoint_completion_target": "0.02"}},
        });
        merge(&mut cluster["spec"], for_lab);
    }

    fn member_selector(&self) -> &'static str {
        "application=spilo"
    }

    fn settled_primary(&self, orders: &Orders) -> Option<String> {
        let is_settled = orders.namespace.get(CLUSTER)["status"]["PostgresClusterStatus"] == "Running";
        patroni_api::labelled_primary(orders, "spilo-role", "master").filter(|_| is_settled)
    }

    fn claim_of(&self, member: &str) -> String {
        format!("pgdata-{member}")
    }

    fn switch_over(&self, orders: &Orders, candidate: &str) {
        patroni_api::switch_over(orders, candidate);
    }

    fn crash_primary(&self, orders: &Orders) {
        patroni_api::crash_primary(orders);
    }

    /// The operator replaces each pod whose variables have changed.
    fn restart_every_member(&self, orders: &Orders) {
        let mut variables = orders.namespace.get(CLUSTER)["spec"]["env"].take();
        variables.as_array_mut().unwrap().push(json!({"name": "RESTARTED", "value": "once"}));
        orders.patch(CLUSTER, &[], json!({"spec": {"env": variables}}));
    }

    fn scale_to(&self, orders: &Orders, members: usize) {
        orders.patch(CLUSTER, &[], json!({"spec": {"numberOfInstances": members}}));
    }
}
