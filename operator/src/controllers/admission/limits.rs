//! The limits on running backups: one for each database, a few on each node, and so many in the fleet.

use std::fmt;

use kube::ResourceExt;
use tiptoe_crds::backup::Backup;

use crate::settings::config::OperatorConfig;

/// The limit that a backup must wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReachedLimit {
    Database,
    Node(String),
    Fleet,
    /// There is room, which others have a better claim to.
    Turn,
}

impl fmt::Display for ReachedLimit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Database => write!(formatter, "another backup of this database is running"),
            Self::Node(node) => write!(formatter, "node {node} is running as many backups as it may"),
            Self::Fleet => write!(formatter, "the fleet is running as many backups as it may"),
            Self::Turn => write!(formatter, "other backups that wait go first"),
        }
    }
}

/// The database that a backup reads, and the node that it runs on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BackupLocation {
    node: String,
    pub namespace: Option<String>,
    policy: String,
    /// One of the policy's pods or nodes. `None` may be any of them.
    target: Option<String>,
}

impl BackupLocation {
    pub fn new(backup: &Backup, node: &str) -> Self {
        Self {
            node: node.into(),
            namespace: backup.namespace(),
            policy: backup.spec.policy_ref.name.clone(),
            target: backup.spec.target.clone(),
        }
    }

    fn may_be_same_database(&self, other: &Self) -> bool {
        let is_same_policy = self.namespace == other.namespace && self.policy == other.policy;
        let may_be_same_target = self.target.is_none() || other.target.is_none() || self.target == other.target;
        is_same_policy && may_be_same_target
    }

    /// The limit that keeps a backup from starting here beside those that are `running`.
    pub fn reached_limit(&self, running: &[Self], config: &OperatorConfig) -> Option<ReachedLimit> {
        if running.iter().any(|other| self.may_be_same_database(other)) {
            return Some(ReachedLimit::Database);
        }
        let running_on_node = running.iter().filter(|other| other.node == self.node).count();
        if running_on_node >= config.max_backups_per_node {
            return Some(ReachedLimit::Node(self.node.clone()));
        }
        if running.len() >= config.max_backups {
            return Some(ReachedLimit::Fleet);
        }
        None
    }
}
