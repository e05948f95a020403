//! Why something cannot go ahead, as status and Events tell it.

use jiff::SignedDuration;
use tiptoe_api::failure::Failure;

use super::reason::StatusReason;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: StatusReason,
    /// The cause, then the remedy.
    pub message: String,
    pub kind: ProblemKind,
}

/// Whether waiting can help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProblemKind {
    /// The problem may pass with no change to the policy.
    Transient,
    /// The problem stays until someone changes something.
    Stalled,
}

impl Problem {
    /// A problem that stays until someone changes something.
    pub fn stalled(reason: impl Into<StatusReason>, cause: impl AsRef<str>, hint: &str) -> Self {
        let cause = cause.as_ref().trim().trim_end_matches('.');
        Self { reason: reason.into(), message: format!("{cause}. Hint: {hint}"), kind: ProblemKind::Stalled }
    }

    /// A problem that may pass by itself.
    pub fn transient(reason: impl Into<StatusReason>, cause: impl AsRef<str>, hint: &str) -> Self {
        Self { kind: ProblemKind::Transient, ..Self::stalled(reason, cause, hint) }
    }

    pub fn invalid_spec(cause: impl AsRef<str>, hint: &str) -> Self {
        Self::stalled(StatusReason::InvalidSpec, cause, hint)
    }

    pub fn is_transient(&self) -> bool {
        self.kind == ProblemKind::Transient
    }

    /// The same problem, with `prefix` and a colon before its message.
    pub fn prefixed(self, prefix: &str) -> Self {
        Self { message: format!("{prefix}: {}", self.message), ..self }
    }

    /// The same problem, once nobody waits for it to pass any more.
    pub fn into_stalled(self) -> Self {
        Self { kind: ProblemKind::Stalled, ..self }
    }

    /// The same problem, stalled because it did not pass within `waited`.
    pub fn given_up_after(self, waited: SignedDuration) -> Self {
        self.prefixed(&format!("gave up after {waited:#}")).into_stalled()
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        let reason = StatusReason::from(failure.reason.to_string().as_str());
        if failure.reason.is_transient() {
            Self::transient(reason, failure.message, &failure.hint)
        } else {
            Self::stalled(reason, failure.message, &failure.hint)
        }
    }
}
