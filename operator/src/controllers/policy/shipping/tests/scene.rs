//! What the tables of the shipping decision are made of: a policy with WAL shipping on, its databases and its shippers.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tiptoe_api::wal::Shipping;
use tiptoe_crds::policy::PolicyStatus;

use crate::controllers::policy::decide::PolicyInputs;
use crate::controllers::policy::shipping::decide::{ShippingDecision, ShippingInputs};
use crate::controllers::policy::shipping::shipper::{ObservedShipper, ShipperReport};
use crate::metrics::wal::{WalFigures, WalLag};
use crate::target;
use crate::testing::{CREATED, config, in_state, observed, patched, pod, policy, time};

/// The start of the recovery window of cluster 7, as the policy's status shows it.
pub const FROM: &str = "2026-03-01T13:00:01Z";
pub const LAST_STORED: &str = "2026-03-01T14:00:00Z";
pub const NOW: &str = "2026-03-01T14:00:45Z";

pub struct ShippingScene {
    pub policy_patch: Value,
    pub databases: Vec<Pod>,
    pub shippers: Vec<ObservedShipper>,
    pub earlier_figures: Option<WalFigures>,
}

pub struct ShippingOutcome {
    pub shipping: ShippingDecision,
    pub policy_status: PolicyStatus,
}

impl ShippingScene {
    /// The policy matches the database `db`, and the operator remembers that its WAL was stored until [`LAST_STORED`].
    pub fn with_shippers(shippers: Vec<ObservedShipper>) -> Self {
        let window_ends = BTreeMap::from([("7".to_owned(), time(LAST_STORED))]);
        let earlier_figures = Some(WalFigures { lag: WalLag::Reported(Duration::ZERO), lag_bytes: None, window_ends });
        Self { policy_patch: json!({}), databases: vec![pod("db", json!({}))], shippers, earlier_figures }
    }

    pub fn with_policy(self, policy_patch: Value) -> Self {
        Self { policy_patch, ..self }
    }

    pub fn with_databases(self, names: &[&str]) -> Self {
        Self { databases: names.iter().map(|name| pod(name, json!({}))).collect(), ..self }
    }

    pub fn decide(self) -> ShippingOutcome {
        let wal = json!({"windows": [{"systemId": "7", "timeline": 1, "from": FROM}], "gapsAnswered": ["old"]});
        let status = json!({"wal": wal, "clusters": [{"systemId": "7"}], "lastScheduleTime": FROM});
        let policy = &policy(patched(json!({"spec": {"wal": {"enabled": true}}, "status": status}), self.policy_patch));
        let config = &config(&[]);
        let targets = &target::resolve(policy, &observed(self.databases), config);
        let earlier_figures = self.earlier_figures.as_ref();
        let now = time(NOW);
        let shipping =
            ShippingInputs { policy, targets, shippers: &self.shippers, earlier_figures, config, now }.decide();
        let policy_status =
            PolicyInputs { policy, targets, backups: &[], shipping: &shipping, config, now }.decide().status;
        ShippingOutcome { shipping, policy_status }
    }
}

/// A recovery window as a shipper reports it.
pub fn window(patch: Value) -> Value {
    let usual = json!({
        "cluster": "7", "timeline": 1, "timelineId": "1", "from": "2026-03-01T13:00:00Z", "until": LAST_STORED,
        "fromLsn": "0/1", "untilLsn": "0/2",
    });
    patched(usual, patch)
}

/// The state of a sound shipper.
pub fn state(patch: Value) -> Shipping {
    let survey = json!({"time": LAST_STORED, "cluster": "7", "windows": [window(json!({}))]});
    let usual =
        json!({"holdsWal": true, "storedLsn": "0/2", "lagBytes": 0, "lagMillis": 0, "gaps": 0, "survey": survey});
    patched(usual, patch)
}

/// The sound, running shipper that the policy wants for this database.
pub fn shipper_of(database: &str) -> ObservedShipper {
    let wanted =
        ShippingScene::with_shippers(vec![]).with_databases(&[database]).decide().shipping.pods_to_create.remove(0);
    let created =
        ObservedShipper { pod: wanted, report: None }.with_pod(json!({"metadata": {"creationTimestamp": CREATED}}));
    created.with_pod(in_state(json!({"running": {}}))).reporting(json!({}))
}

pub fn shipper() -> ObservedShipper {
    shipper_of("db")
}

impl ObservedShipper {
    pub fn with_pod(self, patch: Value) -> Self {
        Self { pod: patched(json!(self.pod), patch), ..self }
    }

    pub fn reporting(self, state_patch: Value) -> Self {
        Self { report: Some(ShipperReport::State(Box::new(state(state_patch)))), ..self }
    }

    pub fn silent(self) -> Self {
        Self { report: None, ..self }
    }

    pub fn waiting(self, reason: &str) -> Self {
        self.with_pod(in_state(json!({"waiting": {"reason": reason}})))
    }

    pub fn leaving(self) -> Self {
        self.with_pod(json!({"metadata": {"deletionTimestamp": NOW}}))
    }

    /// As if it had been made a day earlier from another version of the policy, under the name `old`.
    pub fn outdated(self) -> Self {
        self.with_pod(json!({"metadata": {"name": "old", "creationTimestamp": "2026-02-28T12:00:00Z"}}))
    }
}
