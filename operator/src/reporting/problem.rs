//! Why something cannot go ahead, as status and Events tell it.

use tiptoe_api::failure::Failure;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Stable and CamelCase.
    pub reason: String,
    /// The cause, then the remedy.
    pub message: String,
    /// It may pass with no change to the policy.
    pub transient: bool,
}

impl Problem {
    pub fn stalled(reason: &str, cause: impl AsRef<str>, hint: &str) -> Self {
        let message = format!("{}. Hint: {hint}", cause.as_ref().trim().trim_end_matches('.'));
        Self { reason: reason.to_owned(), message, transient: false }
    }

    pub fn transient(reason: &str, cause: impl AsRef<str>, hint: &str) -> Self {
        Self { transient: true, ..Self::stalled(reason, cause, hint) }
    }

    pub fn invalid_spec(cause: impl AsRef<str>, hint: &str) -> Self {
        Self::stalled("InvalidSpec", cause, hint)
    }
}

impl From<Failure> for Problem {
    fn from(Failure { reason, message, hint }: Failure) -> Self {
        Self { transient: reason.is_transient(), ..Self::stalled(&reason.to_string(), message, &hint) }
    }
}
