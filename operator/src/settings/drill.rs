//! The two kinds of drill that a policy may ask for, and where in the policy each is found.

use tiptoe_crds::drill::{Drill, DrillStatus};
use tiptoe_crds::policy::{PolicySpec, PolicyStatus};

use crate::reporting::conditions::ConditionType;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DrillKind {
    /// Everything is restored and checked.
    #[default]
    Full,
    /// The latest point is opened, and only its catalogs and the user's SQL are checked.
    Quick,
}

impl DrillKind {
    pub const ALL: [Self; 2] = [Self::Full, Self::Quick];

    pub fn spec_in(self, spec: &PolicySpec) -> Option<&Drill> {
        match self {
            Self::Full => spec.drill.as_ref(),
            Self::Quick => spec.quick_drill.as_ref(),
        }
    }

    pub fn status_in(self, status: &PolicyStatus) -> Option<&DrillStatus> {
        match self {
            Self::Full => status.drill.as_ref(),
            Self::Quick => status.quick_drill.as_ref(),
        }
    }

    pub fn set_status(self, policy_status: &mut PolicyStatus, status: Option<DrillStatus>) {
        match self {
            Self::Full => policy_status.drill = status,
            Self::Quick => policy_status.quick_drill = status,
        }
    }

    /// The path of one of its fields, for messages.
    pub fn field(self, name: &str) -> String {
        match self {
            Self::Full => format!("drill.{name}"),
            Self::Quick => format!("quickDrill.{name}"),
        }
    }

    /// The word by which its Jobs are named.
    pub fn job_word(self) -> &'static str {
        match self {
            Self::Full => "drill",
            Self::Quick => "quick",
        }
    }

    pub fn condition_type(self) -> ConditionType {
        match self {
            Self::Full => ConditionType::DrillPassed,
            Self::Quick => ConditionType::QuickDrillPassed,
        }
    }
}
