//! Writing the `backup_manifest` that `pg_verifybackup` reads, one file at a time.

use std::io::{self, Write};

use aws_lc_rs::digest::{Context, SHA256};
use jiff::Timestamp;

use crate::postgres::lsn::WalRange;

pub const NAME: &str = "backup_manifest";

pub struct BackupManifest<W> {
    out: W,
    checksum: Context,
    has_files: bool,
}

impl<W: Write> BackupManifest<W> {
    pub fn start(out: W, major_version: u32, system_id: u64) -> io::Result<Self> {
        let mut manifest = Self { out, checksum: Context::new(&SHA256), has_files: false };
        let version = match major_version {
            ..17 => "1".to_owned(),
            _ => format!("2,\n\"System-Identifier\": {system_id}"),
        };
        manifest.write(&format!("{{ \"PostgreSQL-Backup-Manifest-Version\": {version},\n\"Files\": ["))?;
        Ok(manifest)
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        self.checksum.update(text.as_bytes());
        self.out.write_all(text.as_bytes())
    }

    pub fn add(&mut self, path: &[u8], bytes: u64, mtime_seconds: i64, crc32c: u32) -> io::Result<()> {
        let path = match std::str::from_utf8(path) {
            Ok(text) => format!("\"Path\": {}", serde_json::Value::from(text)),
            Err(_) => format!("\"Encoded-Path\": \"{}\"", hex::encode(path)),
        };
        let separator = if std::mem::replace(&mut self.has_files, true) { "," } else { "" };
        let modified = Timestamp::from_second(mtime_seconds).unwrap_or_default().strftime("%Y-%m-%d %H:%M:%S GMT");
        let crc = hex::encode(crc32c.to_ne_bytes());
        self.write(&format!(
            "{separator}\n{{ {path}, \"Size\": {bytes}, \"Last-Modified\": \"{modified}\", \
             \"Checksum-Algorithm\": \"CRC32C\", \"Checksum\": \"{crc}\" }}"
        ))
    }

    pub fn finish(mut self, wal: &[WalRange]) -> io::Result<()> {
        let range = |WalRange { timeline, start, end }: &WalRange| {
            format!("{{ \"Timeline\": {}, \"Start-LSN\": \"{start}\", \"End-LSN\": \"{end}\" }}", timeline.0)
        };
        self.write(&format!(
            "\n],\n\"WAL-Ranges\": [\n{}\n],\n",
            wal.iter().map(range).collect::<Vec<_>>().join(",\n")
        ))?;
        writeln!(self.out, "\"Manifest-Checksum\": \"{}\"}}", hex::encode(self.checksum.finish()))?;
        self.out.flush()
    }
}
