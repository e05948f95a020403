//! How an object is doing, and the conditions that say so in Flux's convention: Ready, and while that is false, either
//! Reconciling or Stalled with the same reason and message.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::conditions::{self, ConditionBuilder, ConditionStatus, ConditionType};
use super::problem::Problem;
use super::reason::StatusReason;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Ready {
        reason: StatusReason,
        message: String,
    },
    /// The object is on its way, with nothing wrong.
    Working {
        reason: StatusReason,
        message: String,
    },
    /// The object is Reconciling while the problem is transient, and else Stalled.
    Troubled(Problem),
}

impl Health {
    pub fn reason(&self) -> &StatusReason {
        match self {
            Self::Ready { reason, .. } | Self::Working { reason, .. } => reason,
            Self::Troubled(problem) => &problem.reason,
        }
    }

    pub fn message(&self) -> &str {
        match self {
            Self::Ready { message, .. } | Self::Working { message, .. } => message,
            Self::Troubled(problem) => &problem.message,
        }
    }

    pub fn conditions(&self, builder: &ConditionBuilder) -> Vec<Condition> {
        let condition = |type_, status| builder.build(type_, status, self.reason(), self.message());
        let why_not_ready = match self {
            Self::Ready { .. } => return vec![condition(ConditionType::Ready, ConditionStatus::True)],
            Self::Working { .. } => ConditionType::Reconciling,
            Self::Troubled(problem) if problem.is_transient() => ConditionType::Reconciling,
            Self::Troubled(_) => ConditionType::Stalled,
        };
        vec![condition(ConditionType::Ready, ConditionStatus::False), condition(why_not_ready, ConditionStatus::True)]
    }

    /// Whether this says anything else than the Ready condition among `previous`.
    pub fn differs_from(&self, previous: &[Condition]) -> bool {
        let Some(ready) = ConditionType::Ready.find_in(previous) else { return true };
        conditions::reason_of(ready) != *self.reason() || ready.message != self.message()
    }
}
