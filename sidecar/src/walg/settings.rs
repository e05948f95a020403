//! wal-g's settings in tiptoe's terms, and the other way round.

use std::collections::BTreeMap;

use tiptoe_api::plan::{IoMode, Plan};
use tiptoe_api::size::MIB;

use crate::reporting::error::{Result, invalid_settings};

const BLOCK_BYTES: u64 = 4096;
const SAME_MEANING: [(&str, &str); 13] = [
    ("WALG_S3_PREFIX", "TIPTOE_REPO"),
    ("WALE_S3_PREFIX", "TIPTOE_REPO"),
    ("WALG_FILE_PREFIX", "TIPTOE_REPO"),
    ("AWS_ENDPOINT", "AWS_ENDPOINT_URL"),
    ("AWS_S3_FORCE_PATH_STYLE", "TIPTOE_S3_PATH_STYLE"),
    ("WALG_S3_CA_CERT_FILE", "AWS_CA_BUNDLE"),
    ("WALG_S3_STORAGE_CLASS", "TIPTOE_S3_STORAGE_CLASS"),
    ("WALG_S3_SSE", "TIPTOE_S3_SSE"),
    ("WALG_S3_SSE_KMS_ID", "TIPTOE_S3_KMS_KEY_ID"),
    ("WALG_COMPRESSION_METHOD", "TIPTOE_COMPRESSION"),
    ("WALG_UPLOAD_DISK_CONCURRENCY", "TIPTOE_READERS"),
    ("WALG_DOWNLOAD_CONCURRENCY", "TIPTOE_DOWNLOADS"),
    ("WALG_DELTA_MAX_STEPS", "TIPTOE_MAX_INCREMENTALS"),
];
const ENCRYPTION: [&str; 8] = [
    "WALG_PGP_",
    "WALG_GPG_",
    "WALE_GPG_",
    "WALG_LIBSODIUM_",
    "WALG_ENVELOPE_",
    "WALG_CSE_",
    "YC_CSE_",
    "WALG_S3_SSE_C",
];

pub fn is_walgs(name: &str) -> bool {
    name.starts_with("WALG_")
        || SAME_MEANING.iter().any(|(theirs, _)| *theirs == name)
        || ENCRYPTION.iter().any(|start| name.starts_with(start))
}

#[derive(Debug)]
pub struct Translation {
    /// Where a name comes twice, the first counts.
    pub variables: Vec<(&'static str, String)>,
    pub ignored: Vec<String>,
}

/// `writes` says whether the command stores anything.
pub fn translate(mut theirs: BTreeMap<String, String>, writes: bool) -> Result<Translation> {
    theirs.retain(|_, value| !value.is_empty());
    if let Some(name) = theirs.keys().find(|name| ENCRYPTION.iter().any(|start| name.starts_with(start))) {
        let hint = "remove it, and encrypt with --key-file; fetch what wal-g has encrypted with wal-g";
        return Err(invalid_settings(format!("{name} asks for encryption of a kind that tiptoe does not have"), hint));
    }
    let is_other = |codec: &&String| writes && !["lz4", "zstd", "none"].contains(&codec.as_str());
    if let Some(codec) = theirs.get("WALG_COMPRESSION_METHOD").filter(is_other) {
        return Err(invalid_settings(format!("WALG_COMPRESSION_METHOD is {codec}"), "choose lz4, zstd or none"));
    }
    let same = SAME_MEANING.iter().filter_map(|(name, ours)| Some((*ours, theirs.remove(*name)?)));
    let mut variables: Vec<_> = same.collect();
    if let Some(inner) = theirs.remove("WALG_STORAGE_PREFIX") {
        variables.iter_mut().filter(|(name, _)| *name == "TIPTOE_REPO").for_each(|(_, it)| *it += &format!("/{inner}"));
    }
    theirs.remove("WALG_CONFIG_PATH");
    if let Some(text) = theirs.remove("WALG_DIRECT_IO") {
        let mode = match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "1" => "auto",
            "false" | "f" | "0" => "buffered",
            _ => return Err(invalid_settings("WALG_DIRECT_IO cannot be used", "write true or false")),
        };
        variables.push(("TIPTOE_IO_MODE", mode.into()));
    }
    let mut number = |name: &str| {
        let refuse = |_| invalid_settings(format!("{name} cannot be used"), "write a whole number");
        // wal-g takes 0 for its default, and for no limit.
        Ok(theirs.remove(name).map(|text| text.parse::<u64>()).transpose().map_err(refuse)?.filter(|it| *it > 0))
    };
    let (uploads, queue) = (number("WALG_UPLOAD_CONCURRENCY")?, number("WALG_UPLOAD_QUEUE")?);
    let numbers = [
        (
            "TIPTOE_READ_SIZE",
            number("WALG_DIRECT_IO_BLOCK_COUNT")?.map(|it| it.div_ceil(2).saturating_mul(2 * BLOCK_BYTES)),
        ),
        ("TIPTOE_PART_SIZE", number("WALG_S3_MAX_PART_SIZE")?.map(|bytes| bytes.clamp(5 * MIB, 64 * MIB))),
        ("TIPTOE_UPLOADERS", uploads.into_iter().chain(queue).reduce(u64::saturating_add)),
        ("TIPTOE_MAX_READ_RATE", number("WALG_DISK_RATE_LIMIT")?),
        ("TIPTOE_MAX_UPLOAD_RATE", number("WALG_NETWORK_RATE_LIMIT")?),
    ];
    variables.extend(numbers.into_iter().filter_map(|(name, value)| Some((name, value?.to_string()))));
    Ok(Translation { variables, ignored: theirs.into_keys().collect() })
}

/// The lines of a `wal-g.env` that follow a plan.
pub fn of_plan(plan: &Plan) -> String {
    format!(
        "WALG_COMPRESSION_METHOD=lz4
WALG_UPLOAD_DISK_CONCURRENCY={}
WALG_UPLOAD_CONCURRENCY=4
WALG_UPLOAD_QUEUE=2
WALG_S3_MAX_PART_SIZE={}
WALG_DOWNLOAD_CONCURRENCY={}
WALG_DIRECT_IO={}
WALG_DIRECT_IO_BLOCK_COUNT={}",
        plan.readers,
        plan.part_size_bytes,
        plan.downloads,
        plan.io_mode != IoMode::Buffered,
        plan.read_size_bytes / BLOCK_BYTES,
    )
}
