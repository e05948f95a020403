//! Writing the `backup_manifest` that `pg_verifybackup` reads. It is PostgreSQL's format, and not tiptoe's manifest.
//!
//! The JSON is written one file at a time, so that memory does not grow with the number of files. Its last line holds
//! a SHA-256 of all the lines before it.

use std::io::{self, Write};

use aws_lc_rs::digest::{self, SHA256};
use jiff::Timestamp;

use crate::postgres::lsn::WalRange;

/// The file's name in a data directory.
pub const NAME: &str = "backup_manifest";

/// Writes a `backup_manifest` to `W`. The file is whole only after [`Self::finish`].
pub struct BackupManifestWriter<W> {
    out: W,
    checksum: digest::Context,
    has_files: bool,
}

/// What a `backup_manifest` says of one file.
pub struct BackupManifestEntry<'a> {
    /// The path relative to the data directory.
    pub path: &'a [u8],
    pub bytes: u64,
    pub mtime_seconds: i64,
    pub crc32c: u32,
}

impl<W: Write> BackupManifestWriter<W> {
    /// Writes all that comes before the first file.
    pub fn start(out: W, major_version: u32, system_id: u64) -> io::Result<Self> {
        let mut writer = Self { out, checksum: digest::Context::new(&SHA256), has_files: false };
        // PostgreSQL 17 brought version 2 of the format, which names the cluster.
        let version = match major_version {
            ..17 => "1".to_owned(),
            _ => format!("2,\n\"System-Identifier\": {system_id}"),
        };
        writer.write_checksummed(&format!("{{ \"PostgreSQL-Backup-Manifest-Version\": {version},\n\"Files\": ["))?;
        Ok(writer)
    }

    pub fn add_file(&mut self, file: &BackupManifestEntry) -> io::Result<()> {
        let separator = if self.has_files { ",\n" } else { "\n" };
        self.has_files = true;
        self.write_checksummed(&file_as_json(separator, file))
    }

    /// Writes the WAL that the backup needs and the checksum, and flushes the output.
    pub fn finish(mut self, wal_ranges: &[WalRange]) -> io::Result<()> {
        let ranges: Vec<String> = wal_ranges.iter().map(wal_range_as_json).collect();
        self.write_checksummed(&format!("\n],\n\"WAL-Ranges\": [\n{}\n],\n", ranges.join(",\n")))?;
        let checksum = hex::encode(self.checksum.finish());
        writeln!(self.out, "\"Manifest-Checksum\": \"{checksum}\"}}")?;
        self.out.flush()
    }

    fn write_checksummed(&mut self, text: &str) -> io::Result<()> {
        self.checksum.update(text.as_bytes());
        self.out.write_all(text.as_bytes())
    }
}

/// Returns `separator` followed by the file's object.
fn file_as_json(separator: &str, file: &BackupManifestEntry) -> String {
    let path_field = match std::str::from_utf8(file.path) {
        Ok(path) => format!("\"Path\": {}", serde_json::Value::from(path)),
        Err(_) => format!("\"Encoded-Path\": \"{}\"", hex::encode(file.path)),
    };
    let bytes = file.bytes;
    let modified = Timestamp::from_second(file.mtime_seconds).unwrap_or_default().strftime("%Y-%m-%d %H:%M:%S GMT");
    let crc = hex::encode(file.crc32c.to_ne_bytes());
    format!(
        "{separator}{{ {path_field}, \"Size\": {bytes}, \"Last-Modified\": \"{modified}\", \
         \"Checksum-Algorithm\": \"CRC32C\", \"Checksum\": \"{crc}\" }}"
    )
}

fn wal_range_as_json(range: &WalRange) -> String {
    let WalRange { timeline, start, end } = range;
    format!("{{ \"Timeline\": {}, \"Start-LSN\": \"{start}\", \"End-LSN\": \"{end}\" }}", timeline.0)
}
