//! Settings from the environment, as Secrets and env files really deliver them.

pub mod env_file;
pub mod pem;

/// These two tell a process which env file its launcher read, and which variables came from there.
pub const ENV_FILE_PATH: &str = "TIPTOE_SETTINGS_FILE";
pub const ENV_FILE_NAMES: &str = "TIPTOE_SETTINGS_FROM_FILE";

/// Without the blanks and newline around it. Set to nothing counts as unset.
pub fn trimmed(value: &str) -> Option<String> {
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn variable(name: &str) -> Option<String> {
    trimmed(&std::env::var(name).ok()?)
}

/// Returns the present value of a credential, which may have been rotated since this process started.
///
/// A variable never changes, so the file that `NAME_FILE` names comes first, and then the env file that the variable
/// was read from. The value is not trimmed, since blanks may be part of a password.
pub fn credential(name: &str) -> Option<String> {
    let from_own_file = || std::fs::read_to_string(variable(&format!("{name}_FILE"))?).ok();
    let value = from_own_file().or_else(|| from_env_file(name)).or_else(|| std::env::var(name).ok())?;
    Some(value.trim_start_matches('\u{feff}').to_owned())
}

fn from_env_file(name: &str) -> Option<String> {
    variable(ENV_FILE_NAMES)?.split(',').find(|listed| *listed == name)?;
    let settings = env_file::read(variable(ENV_FILE_PATH)?.as_ref()).ok()?;
    settings.into_iter().rfind(|(other, _)| other == name).map(|(_, value)| value)
}
