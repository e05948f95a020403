//! The regular expressions with which the API server checks fields of several kinds.

/// The name of a Kubernetes object.
pub const NAME: &str = r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$";
/// The key of one entry in a Secret.
pub const SECRET_KEY: &str = r"^[-._a-zA-Z0-9]{1,253}$";
/// A length of time, such as `90s`, `1h30m`, `7d` or `4w`.
pub const DURATION: &str = r"^([0-9]+ ?[A-Za-z]+ ?)+$";
