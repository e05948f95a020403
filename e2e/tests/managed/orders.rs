//! The database `orders` of the examples, under whichever program manages it.

use std::fs;

use serde_json::{Value, json};
use tiptoe_e2e::command::{Run, Running};
use tiptoe_e2e::kube::{Namespace, S3_ENDPOINT, merge, read_objects};
use tiptoe_e2e::{project, wait};

/// This runs in a member's pod, and writes for as long as that member is the primary.
const WRITE_LOAD: &str = "while psql -qc 'INSERT INTO noise SELECT generate_series(1, 100)'; do sleep 0.2; done";
const COUNT_MEMBERS: &str = "SELECT count(*) + 1 FROM pg_stat_replication WHERE state = 'streaming'";

/// What a cluster starts with.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Empty,
    /// The rows that were committed by `time`, recovered from this backup.
    Bucket {
        backup_id: &'a str,
        time: &'a str,
    },
}

/// A program that manages a database of several members.
pub trait Manager {
    /// This names its files in `examples/databases/`, and its namespace and storage class in the lab.
    fn name(&self) -> &'static str;
    /// The image in which its members run.
    fn image(&self) -> &str;
    /// Adds what the example for recovery expects to find in the namespace.
    fn prepare(&self, namespace: &Namespace);
    /// Fits an object of that example which is not tiptoe's to the lab, and to `origin`.
    fn adapt(&self, object: &mut Value, origin: Origin);
    /// Returns once the role `tiptoe` exists.
    fn provide_role(&self, orders: &Orders) {
        wait::until("the declared role", || orders.sql("SELECT to_regrole('tiptoe')") == "tiptoe");
    }

    /// Gives the selector of the members' pods.
    fn member_selector(&self) -> &'static str;
    /// Gives the primary's name, unless there is none or the program is in the middle of a change.
    fn settled_primary(&self, orders: &Orders) -> Option<String>;
    fn claim_of(&self, member: &str) -> String;

    /// Each of these four only sets the change going.
    fn switch_over(&self, orders: &Orders, candidate: &str);
    fn crash_primary(&self, orders: &Orders);
    fn restart_every_member(&self, orders: &Orders);
    fn scale_to(&self, orders: &Orders, members: usize);
}

pub struct Orders<'a> {
    pub namespace: Namespace,
    manager: &'a dyn Manager,
}

impl<'a> Orders<'a> {
    /// Makes the namespace, with nothing running in it.
    pub fn prepare(manager: &'a dyn Manager) -> Self {
        let namespace = Namespace::new(manager.name());
        manager.prepare(&namespace);
        Self { namespace, manager }
    }

    /// Applies the example for recovery. An empty cluster is made from it too, without tiptoe's objects.
    pub fn create(&self, origin: Origin) {
        for mut object in self.read_example("-recovery") {
            match (object["kind"].as_str().unwrap(), origin) {
                ("BackupPolicy" | "Clone", Origin::Empty) => continue,
                ("BackupPolicy", _) => self.aim_at_lab(&mut object),
                ("Clone", Origin::Bucket { backup_id, time }) => {
                    let moment =
                        json!({"image": self.manager.image(), "backupId": backup_id, "target": {"time": time}});
                    merge(&mut object["spec"], moment);
                }
                _ => self.manager.adapt(&mut object, origin),
            }
            wait::until("the operator's webhook to answer", || {
                let outcome = self.namespace.apply(object.clone());
                !outcome.stderr.contains("failed calling webhook") && outcome.ok().code == Some(0)
            });
        }
    }

    /// Applies the example policy, with `patch` merged into its spec.
    pub fn protect(&self, patch: Value) {
        let mut policy = self.read_example("").remove(0);
        assert!(self.read_example("-recovery").contains(&policy), "the way back must bring the same policy");
        self.aim_at_lab(&mut policy);
        merge(&mut policy["spec"], patch);
        self.namespace.apply(policy).ok();
    }

    fn read_example(&self, suffix: &str) -> Vec<Value> {
        read_objects(&format!("examples/databases/{}{suffix}.yaml", self.manager.name()))
    }

    fn aim_at_lab(&self, policy: &mut Value) {
        merge(&mut policy["spec"]["storage"]["s3"], json!({"endpoint": S3_ENDPOINT, "prefix": self.namespace.name}));
    }

    /// Runs what the manual says to run once, in the primary's pod.
    pub fn grant(&self) {
        let role_sql = fs::read_to_string(project("examples/role.sql")).unwrap();
        let grants: Vec<_> = role_sql.lines().filter(|line| !line.starts_with("CREATE ROLE")).collect();
        self.namespace.exec(&self.primary(), &["psql", "--set=ON_ERROR_STOP=1"]).with_input(&grants.join("\n")).ok();
    }

    pub fn primary(&self) -> String {
        wait::for_value("a primary", || self.manager.settled_primary(self))
    }

    pub fn members(&self) -> Vec<Value> {
        let arguments = ["get", "pods", "--output=json", "--selector", self.manager.member_selector()];
        self.namespace.kubectl(&arguments).text().parse::<Value>().unwrap()["items"].as_array().unwrap().clone()
    }

    /// Gives the name of a member of whose pod `holds` is true.
    pub fn find_member(&self, holds: impl Fn(&Value) -> bool) -> Option<String> {
        let pod = self.members().into_iter().find(holds)?;
        Some(pod["metadata"]["name"].as_str()?.to_owned())
    }

    pub fn sql(&self, sql: &str) -> String {
        self.namespace.sql(&self.primary(), sql)
    }

    pub fn write_load(&self) -> Running {
        self.namespace.exec(&self.primary(), &["sh", "-c", WRITE_LOAD]).start()
    }

    /// Merges `patch` into the object `what`.
    pub fn patch(&self, what: &str, options: &[&str], patch: Value) {
        self.namespace.kubectl(&["patch", what, "--type=merge", "--patch", &patch.to_string()]).args(options).text();
    }

    /// Waits until there are so many members, and all the others stream from a settled primary.
    #[track_caller]
    pub fn wait_until_healthy(&self, members: usize) {
        wait::until(&format!("{members} healthy members"), || {
            let Some(primary) = self.manager.settled_primary(self) else { return false };
            let counted = self.namespace.exec(&primary, &["psql", "-Atc", COUNT_MEMBERS]).outcome().stdout;
            counted.trim() == members.to_string()
        });
    }
}

impl Drop for Orders<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let arguments = ["logs", "--prefix", "--tail=25", "--selector", self.manager.member_selector()];
            eprintln!("{}", self.namespace.kubectl(&arguments).outcome().stdout);
        }
    }
}
