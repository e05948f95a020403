//! An hour on the real cluster under writes, with a backup and a prune each minute and an upset every five.
//! `TIPTOE_SOAK_MINUTES` sets another length, and `TIPTOE_SOAK_UPSET_MINUTES` another interval.

mod footprint;
mod members;

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, noise};
use tiptoe_e2e::hop::{Hop, access_denied};
use tiptoe_e2e::http::Reply;
use tiptoe_e2e::kube::{HUB_ADDRESS, Namespace, S3_ENDPOINT, S3_PORT, condition, leader};
use tiptoe_e2e::minio::{ACCESS_KEY, TemporaryKeys};
use tiptoe_e2e::postgres::{Server, hand_to_owner};
use tiptoe_e2e::wait;

use self::footprint::Footprint;
use self::members::{Members, WITNESS};

const STEP: Duration = Duration::from_secs(10);
const RESTORES: usize = 8;
/// The kubelet brings a changed Secret to a running pod within its sync period of a minute, and its jitter.
const SECRET_DELAY: Duration = Duration::from_secs(100);

/// Something that changes or goes wrong under the running policy.
#[derive(Clone, Copy, Debug)]
enum Upset {
    S3Keys,
    Failover,
    StoreHangs,
    EncryptionKey,
    Password,
    StoreFails,
}

const UPSETS: [Upset; 6] =
    [Upset::S3Keys, Upset::Failover, Upset::StoreHangs, Upset::EncryptionKey, Upset::Password, Upset::StoreFails];

/// A time just after the row `number` of the table `marks` was committed, and before the next one.
struct Mark {
    number: usize,
    time: String,
    /// How many of pgbench's transactions had committed.
    transactions: u64,
    taken_at: Instant,
}

struct Soak<'a> {
    namespace: &'a Namespace,
    members: Members<'a>,
    hop: Hop,
    access_key: String,
    encryption_key: String,
    marks: Vec<Mark>,
    footprints: Vec<Footprint>,
}

/// The time that the environment variable `name` gives in minutes.
fn minutes(name: &str, default: u64) -> Duration {
    Duration::from_secs(60 * std::env::var(name).map_or(default, |value| value.parse().unwrap()))
}

fn is_running_shipper_of_witness(pod: &Value) -> bool {
    pod["metadata"]["annotations"]["tiptoe.dev/target"] == WITNESS && pod["status"]["phase"] == "Running"
}

impl Soak<'_> {
    /// Commits a mark, samples the footprints, and lets the writes go on for a while.
    fn step(&mut self) {
        self.members.assert_writing();
        let number = self.marks.len();
        let sql =
            format!("INSERT INTO marks VALUES ({number}); SELECT count(*), clock_timestamp() FROM pgbench_history");
        let answer = self.members.sql(&self.members.primary(), &sql);

        let (transactions, time) = answer.split_once('|').unwrap();
        let transactions = transactions.parse().unwrap();
        self.marks.push(Mark { number, time: time.to_owned(), transactions, taken_at: Instant::now() });

        for footprint in &mut self.footprints {
            footprint.sample();
        }
        sleep(STEP);
    }

    fn go_on_for(&mut self, time: Duration) {
        let began = Instant::now();
        while began.elapsed() < time {
            self.step();
        }
    }

    /// `number` counts the upsets, and makes each new key or password differ from the last.
    fn upset(&mut self, upset: Upset, number: usize) {
        match upset {
            Upset::S3Keys => self.rotate_s3_keys(),
            Upset::EncryptionKey => self.rotate_encryption_key(number),
            Upset::Password => self.rotate_password(number),
            Upset::Failover => self.members.fail_over(),
            Upset::StoreHangs => self.outage(|| Reply::Hang),
            Upset::StoreFails => self.outage(|| Reply::s3_error(503, "ServiceUnavailable", "down")),
        }
    }

    fn rotate_s3_keys(&mut self) {
        let keys = TemporaryKeys::from(S3_ENDPOINT);
        self.namespace.set_secret("s3-keys", &keys.variables());
        self.access_key = keys.id;
        self.admit_only_the_present_keys();
    }

    fn rotate_encryption_key(&mut self, number: usize) {
        let previous = std::mem::replace(&mut self.encryption_key, format!("{number:032}"));
        self.namespace.set_secret("orders-key", &[("key", &self.encryption_key), ("previousKey", &previous)]);
    }

    fn rotate_password(&mut self, number: usize) {
        self.members.sql(&self.members.primary(), &format!("ALTER ROLE tiptoe PASSWORD 'number-{number}'"));
        self.namespace.set_secret("orders-login", &[("password", &format!("number-{number}"))]);
        self.go_on_for(SECRET_DELAY);

        // A shipper needs the new password only when it logs in again.
        let end_sessions = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'tiptoe'";
        for member in self.members.all() {
            self.members.sql(&member, end_sessions);
        }
    }

    fn admit_only_the_present_keys(&self) {
        let access_key = self.access_key.clone();
        self.hop.interfere(move |request| (!request.is_signed_by(&access_key)).then(access_denied));
    }

    /// Answers every request with `reply` for 75 s, and asserts that the policy and the metrics show it.
    fn outage(&mut self, reply: fn() -> Reply) {
        self.hop.interfere(move |_| Some(reply()));
        let began = Instant::now();
        let is_not_shipping = |policy: &Value| condition(policy, "WalShipping")["status"] == "False";
        let policy = self.namespace.wait_for("backuppolicy/orders", is_not_shipping);
        println!("  the policy said so after {:.0?}", began.elapsed());
        assert_eq!(condition(&policy, "Ready")["status"], "False");

        self.go_on_for(Duration::from_secs(75).saturating_sub(began.elapsed()));
        assert!(self.namespace.metric("tiptoe_wal_lag_seconds") > Some(60.0));
        self.admit_only_the_present_keys();
    }

    fn assert_one_open_window(&self) {
        let is_well = |policy: &Value| condition(policy, "Ready")["status"] == "True";
        let policy = self.namespace.wait_for("backuppolicy/orders", is_well);
        let windows = policy["status"]["wal"]["windows"].as_array().unwrap();
        assert_eq!(windows.len(), 1, "{windows:?}");
        assert!(windows[0]["until"].is_null(), "{windows:?}");
    }

    /// Restores to the oldest mark that is kept, the newest, and some at random. `kept` is how far back the retention
    /// reaches.
    fn restore_random_marks(&self, kept: Duration) {
        let scratch = Scratch::default();
        std::fs::write(scratch.path("key"), &self.encryption_key).unwrap();
        let tiptoe = self.namespace.repository().env("TIPTOE_KEY_FILE", scratch.path("key"));

        let last = self.marks.last().unwrap();
        let mut dry_run = tiptoe.restore(&scratch.path("none"));
        dry_run.args(["--dry-run", "--target-time", &last.time]);
        wait::until("the last moment to be stored", || dry_run.outcome().code == Some(0));
        tiptoe.command(&["verify"]).text();
        println!("backups kept: {}", tiptoe.list().len());

        let candidates: Vec<_> = self.marks.iter().filter(|mark| mark.taken_at.elapsed() < kept).collect();
        let dice = noise(self.marks.len() as u64, RESTORES - 2);
        let random = dice.iter().map(|byte| candidates[usize::from(*byte) * candidates.len() / 256]);
        for (index, mark) in random.chain([candidates[0], last]).enumerate() {
            let dir = scratch.path(&index.to_string());
            tiptoe.restore(&dir).args(["--target-time", &mark.time]).text();
            hand_to_owner(&dir);
            let restored = Server::judge(18, &dir);
            assert_eq!(restored.sql("SELECT count(*) - 1, max(n) FROM marks"), format!("{0}|{0}", mark.number));
            restored.assert_balanced_with_at_least(mark.transactions);
            println!("restored to {}, with {} transactions", mark.time, restored.transactions());
        }
    }
}

#[test]
fn an_hour_with_nobody_watching() {
    let length = minutes("TIPTOE_SOAK_MINUTES", 60);
    let interval = minutes("TIPTOE_SOAK_UPSET_MINUTES", 5);
    let namespace = &Namespace::new("soak");
    let hop = Hop::on(HUB_ADDRESS, S3_PORT);
    let encryption_key = "k".repeat(32);
    let mut members = Members::start_primary(namespace);

    let key_entry = format!("--from-literal=key={encryption_key}");
    namespace.kubectl(&["create", "secret", "generic", "orders-key", &key_entry]).text();
    let mut spec = json!({
        "schedule": "* * * * *",
        "fullEvery": "10min",
        "source": {"oneCluster": true},
        "postgres": {"checkpoint": "fast"},
        "storage": {"s3": {"endpoint": hop.url}, "encryption": {"secretRef": {"name": "orders-key"}}},
        "retention": {"keepWithin": format!("{}s", length.as_secs() / 2)},
        "wal": {"enabled": true},
    });
    namespace.policy("orders", spec.clone()).ok();
    namespace.wait_for("backuppolicy/orders", |policy| policy["status"]["wal"]["windows"][0].is_object());
    members.add_standbys_and_write();

    let shipper = wait::for_value("the witness's shipper", || {
        namespace.shippers().into_iter().find(is_running_shipper_of_witness)
    });
    let footprints = vec![Footprint::of(shipper["metadata"]["name"].as_str().unwrap()), Footprint::of(&leader())];
    let access_key = ACCESS_KEY.to_owned();
    let mut soak = Soak { namespace, members, hop, access_key, encryption_key, marks: Vec::new(), footprints };

    let began = Instant::now();
    for (number, upset) in (0..length.as_secs() / interval.as_secs()).zip(UPSETS.into_iter().cycle()) {
        soak.step();
        println!("{:.0?}: {upset:?}", began.elapsed());
        soak.upset(upset, number as usize);
        soak.go_on_for((interval * (number as u32 + 1)).saturating_sub(began.elapsed()));
        soak.assert_one_open_window();
    }

    spec["suspend"] = json!(true);
    namespace.policy("orders", spec).ok();
    let status = namespace.wait_for_reason("Ready", "Suspended")["status"].take();
    println!("failed backups: {}; {:?}", status["failures"], soak.hop.take_traffic());
    let conditions = status["conditions"].as_array().unwrap();
    assert!(conditions.iter().all(|condition| condition["type"] != "RetentionAtRisk"), "{status}");

    // The footprints are judged last, so that a leak does not hide how the restores went.
    let are_flat: Vec<_> = soak.footprints.iter().map(Footprint::is_flat).collect();
    soak.restore_random_marks(length / 2);
    assert_eq!(are_flat, [true, true]);
}
