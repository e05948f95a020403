//! Settings from the environment, as Secrets and env files really deliver them.

/// Without the blanks and newline around it. Set to nothing counts as unset.
pub fn trimmed(value: &str) -> Option<String> {
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn variable(name: &str) -> Option<String> {
    trimmed(&std::env::var(name).ok()?)
}
