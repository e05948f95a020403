//! Which environment variables are wal-g's settings, and the one name that each goes by here.
//!
//! wal-g looks for a setting of its storage under three names in turn: bare, with `WALG_` before it, and with `WALE_`.

use std::collections::BTreeMap;

const WALG_PREFIX: &str = "WALG_";
const WALE_PREFIX: &str = "WALE_";

/// The settings that wal-g also takes bare. The usual `AWS_*` variables are not among them, since tiptoe reads those
/// itself.
const BARE_NAMES: [&str; 30] = [
    "AWS_ACCESS_KEY",
    "AWS_DUAL_STACK",
    "AWS_ENDPOINT",
    "AWS_S3_FORCE_PATH_STYLE",
    "AWS_SECRET_KEY",
    "GPG_KEY_ID",
    "S3_CA_CERT_FILE",
    "S3_DELETE_BATCH_SIZE",
    "S3_DISABLE_100_CONTINUE",
    "S3_ENABLE_VERSIONING",
    "S3_ENDPOINT_SOURCE",
    "S3_LOG_LEVEL",
    "S3_MAX_PART_SIZE",
    "S3_MAX_RETRIES",
    "S3_MAX_THROTTLING_RETRY_DELAY",
    "S3_MIN_THROTTLING_RETRY_DELAY",
    "S3_RANGE_BATCH_ENABLED",
    "S3_RANGE_MAX_RETRIES",
    "S3_REQUEST_ADDITIONAL_HEADERS",
    "S3_RETENTION_MODE",
    "S3_RETENTION_PERIOD",
    "S3_SKIP_VALIDATION",
    "S3_SSE",
    "S3_SSE_C",
    "S3_SSE_KMS_ID",
    "S3_STORAGE_CLASS",
    "S3_USE_LIST_OBJECTS_V1",
    "S3_USE_YC_SESSION_TOKEN",
    "YC_CSE_KMS_KEY_ID",
    "YC_SERVICE_ACCOUNT_KEY_FILE",
];

/// One setting, with the name under which the user gave it.
pub struct GivenSetting {
    pub name: String,
    pub value: String,
}

/// Whether an environment variable is one of wal-g's settings. WAL-E has others, which wal-g does not read.
pub fn is_walg_setting(name: &str) -> bool {
    match name.strip_prefix(WALE_PREFIX) {
        Some(bare_name) => {
            BARE_NAMES.contains(&bare_name) || bare_name.ends_with("_PREFIX") || bare_name.starts_with("GPG_")
        }
        None => name.starts_with(WALG_PREFIX) || BARE_NAMES.contains(&name),
    }
}

/// Gives the settings by their bare names. One that is empty counts as not set.
pub fn by_bare_name(variables: &BTreeMap<String, String>) -> BTreeMap<String, GivenSetting> {
    let mut settings = BTreeMap::new();
    for (name, value) in variables.iter().filter(|(_, value)| !value.is_empty()) {
        let bare_name = name.strip_prefix(WALG_PREFIX).or(name.strip_prefix(WALE_PREFIX)).unwrap_or(name);
        let is_outranked = settings.get(bare_name).is_some_and(|other: &GivenSetting| rank(&other.name) < rank(name));
        if !is_outranked {
            settings.insert(bare_name.to_owned(), GivenSetting { name: name.clone(), value: value.clone() });
        }
    }
    settings
}

/// Of a setting's names, the one with the lowest rank counts. A bare name has `None`, which is the lowest.
fn rank(name: &str) -> Option<usize> {
    [WALG_PREFIX, WALE_PREFIX].iter().position(|prefix| name.starts_with(prefix))
}
