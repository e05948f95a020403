//! Translating wal-g's settings, which are environment variables, into tiptoe's, and a plan of tiptoe's into wal-g's.
//!
//! A setting with no counterpart is ignored and named in a warning. One that asks for encryption is refused instead,
//! since ignoring it would store in the clear what the user believes to be encrypted.

use std::collections::BTreeMap;

use tiptoe_api::plan::{IoMode, Plan};
use tiptoe_api::size::MIB;

use crate::reporting::error::{Result, invalid_settings};

/// The unit of `WALG_DIRECT_IO_BLOCK_COUNT`.
const BLOCK_BYTES: u64 = 4096;
/// Each of wal-g's variables whose value tiptoe takes as it is, with tiptoe's name for it.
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
/// A variable whose name starts with one of these asks wal-g to encrypt.
const ENCRYPTION_PREFIXES: [&str; 8] = [
    "WALG_PGP_",
    "WALG_GPG_",
    "WALE_GPG_",
    "WALG_LIBSODIUM_",
    "WALG_ENVELOPE_",
    "WALG_CSE_",
    "YC_CSE_",
    "WALG_S3_SSE_C",
];
const SUPPORTED_CODECS: [&str; 3] = ["lz4", "zstd", "none"];

/// Whether the command that the settings are for stores backups or WAL.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommandAccess {
    Reads,
    Writes,
}

#[derive(Debug)]
pub struct TranslatedSettings {
    /// tiptoe's variables and their values.
    pub variables: BTreeMap<&'static str, String>,
    /// The names of wal-g's variables that have no counterpart.
    pub ignored: Vec<String>,
}

/// Whether an environment variable is one of wal-g's settings.
pub fn is_walg_setting(name: &str) -> bool {
    let has_same_meaning = SAME_MEANING.iter().any(|(walg_name, _)| *walg_name == name);
    name.starts_with("WALG_") || has_same_meaning || asks_for_encryption(name)
}

fn asks_for_encryption(name: &str) -> bool {
    ENCRYPTION_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Translates wal-g's settings, given by name. One that is empty counts as not set.
pub fn translate(mut settings: BTreeMap<String, String>, access: CommandAccess) -> Result<TranslatedSettings> {
    settings.retain(|_, value| !value.is_empty());
    refuse_unsupported(&settings, access)?;
    // The file that this names has been read already.
    settings.remove("WALG_CONFIG_PATH");

    let mut translator = SettingsTranslator { untranslated: settings, variables: BTreeMap::new() };
    translator.translate_names();
    translator.translate_storage_prefix();
    translator.translate_direct_io()?;
    translator.translate_numbers()?;
    Ok(TranslatedSettings { variables: translator.variables, ignored: translator.untranslated.into_keys().collect() })
}

fn refuse_unsupported(settings: &BTreeMap<String, String>, access: CommandAccess) -> Result<()> {
    if let Some(name) = settings.keys().find(|name| asks_for_encryption(name)) {
        let hint = "remove it, and encrypt with --key-file; fetch what wal-g has encrypted with wal-g";
        return Err(invalid_settings(format!("{name} asks for encryption of a kind that tiptoe does not have"), hint));
    }
    // A command that only reads takes each object's codec from its name.
    if access == CommandAccess::Writes
        && let Some(codec) = settings.get("WALG_COMPRESSION_METHOD")
        && !SUPPORTED_CODECS.contains(&codec.as_str())
    {
        return Err(invalid_settings(format!("WALG_COMPRESSION_METHOD is {codec}"), "choose lz4, zstd or none"));
    }
    Ok(())
}

/// Each step takes the settings that it understands out of `untranslated`, and adds to `variables`.
struct SettingsTranslator {
    untranslated: BTreeMap<String, String>,
    variables: BTreeMap<&'static str, String>,
}

impl SettingsTranslator {
    /// Where several of wal-g's names stand for one of tiptoe's, the first that is set counts.
    fn translate_names(&mut self) {
        for (walg_name, own_name) in SAME_MEANING {
            if let Some(value) = self.untranslated.remove(walg_name) {
                self.variables.entry(own_name).or_insert(value);
            }
        }
    }

    /// `WALG_STORAGE_PREFIX` is a folder inside the repository's address.
    fn translate_storage_prefix(&mut self) {
        if let Some(folder) = self.untranslated.remove("WALG_STORAGE_PREFIX")
            && let Some(address) = self.variables.get_mut("TIPTOE_REPO")
        {
            *address = format!("{address}/{folder}");
        }
    }

    fn translate_direct_io(&mut self) -> Result<()> {
        let Some(text) = self.untranslated.remove("WALG_DIRECT_IO") else { return Ok(()) };
        let io_mode = match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "1" => "auto",
            "false" | "f" | "0" => "buffered",
            _ => return Err(invalid_settings("WALG_DIRECT_IO cannot be used", "write true or false")),
        };
        self.variables.insert("TIPTOE_IO_MODE", io_mode.into());
        Ok(())
    }

    fn translate_numbers(&mut self) -> Result<()> {
        let uploads = self.take_number("WALG_UPLOAD_CONCURRENCY")?;
        let queued_uploads = self.take_number("WALG_UPLOAD_QUEUE")?;
        if uploads.is_some() || queued_uploads.is_some() {
            self.set_number("TIPTOE_UPLOADERS", uploads.unwrap_or(0).saturating_add(queued_uploads.unwrap_or(0)));
        }
        if let Some(blocks) = self.take_number("WALG_DIRECT_IO_BLOCK_COUNT")? {
            // tiptoe reads whole pages of PostgreSQL's, which are two blocks each.
            let pages = blocks.div_ceil(2);
            self.set_number("TIPTOE_READ_SIZE", pages.saturating_mul(2 * BLOCK_BYTES));
        }
        if let Some(bytes) = self.take_number("WALG_S3_MAX_PART_SIZE")? {
            self.set_number("TIPTOE_PART_SIZE", bytes.clamp(5 * MIB, 64 * MIB));
        }
        if let Some(bytes_per_second) = self.take_number("WALG_DISK_RATE_LIMIT")? {
            self.set_number("TIPTOE_MAX_READ_RATE", bytes_per_second);
        }
        if let Some(bytes_per_second) = self.take_number("WALG_NETWORK_RATE_LIMIT")? {
            self.set_number("TIPTOE_MAX_UPLOAD_RATE", bytes_per_second);
        }
        Ok(())
    }

    /// Returns `None` if the setting is absent or 0, which wal-g takes for its default, and for no limit.
    fn take_number(&mut self, walg_name: &str) -> Result<Option<u64>> {
        let Some(text) = self.untranslated.remove(walg_name) else { return Ok(None) };
        match text.parse::<u64>() {
            Ok(0) => Ok(None),
            Ok(number) => Ok(Some(number)),
            Err(_) => Err(invalid_settings(format!("{walg_name} cannot be used"), "write a whole number")),
        }
    }

    fn set_number(&mut self, own_name: &'static str, number: u64) {
        self.variables.insert(own_name, number.to_string());
    }
}

/// The lines of a `wal-g.env` with the sizes and the parallelism of `plan`.
pub fn env_file_for_plan(plan: &Plan) -> String {
    format!(
        "WALG_COMPRESSION_METHOD=lz4
WALG_UPLOAD_DISK_CONCURRENCY={readers}
WALG_UPLOAD_CONCURRENCY=4
WALG_UPLOAD_QUEUE=2
WALG_S3_MAX_PART_SIZE={part_size_bytes}
WALG_DOWNLOAD_CONCURRENCY={downloads}
WALG_DIRECT_IO={is_direct}
WALG_DIRECT_IO_BLOCK_COUNT={blocks}",
        readers = plan.readers,
        part_size_bytes = plan.part_size_bytes,
        downloads = plan.downloads,
        is_direct = plan.io_mode != IoMode::Buffered,
        blocks = plan.read_size_bytes / BLOCK_BYTES,
    )
}
