//! The stores that the benchmark's tools back up to: a local directory, or MinIO on this machine, near or far.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tiptoe_e2e::minio::Minio;

use crate::latency::SlowLink;

const LATENCY: Duration = Duration::from_millis(30);

#[derive(Clone, Copy, PartialEq)]
pub enum StoreKind {
    Directory,
    Minio,
    DistantMinio,
}

impl StoreKind {
    pub const NEAR: [Self; 2] = [Self::Directory, Self::Minio];
    pub const ALL: [Self; 3] = [Self::Directory, Self::Minio, Self::DistantMinio];

    /// Returns the words for it in a table's title.
    pub fn name(self) -> &'static str {
        match self {
            Self::Directory => "a directory",
            Self::Minio => "MinIO",
            Self::DistantMinio => "MinIO behind 30 ms",
        }
    }
}

pub enum Store {
    /// The tool creates this directory, and it stays when the store is dropped.
    Directory(PathBuf),
    /// This server has a bucket named `backups`, and goes away with the store. Tools reach it at `endpoint`.
    Minio { minio: Minio, endpoint: String },
}

impl Store {
    /// Returns the store in `dir`, or starts a new MinIO and ignores `dir`.
    pub fn new(kind: StoreKind, dir: &Path) -> Self {
        match kind {
            StoreKind::Directory => Self::Directory(dir.to_owned()),
            StoreKind::Minio => Self::start_minio(|minio| minio.endpoint.clone()),
            StoreKind::DistantMinio => Self::start_minio(|minio| SlowLink::to(minio.port, LATENCY).url),
        }
    }

    fn start_minio(endpoint_of: impl FnOnce(&Minio) -> String) -> Self {
        let minio = Minio::start(None);
        Self::Minio { endpoint: endpoint_of(&minio), minio }
    }

    pub fn is_distant(&self) -> bool {
        matches!(self, Self::Minio { minio, endpoint } if *endpoint != minio.endpoint)
    }

    /// Returns the directory on this machine's disk in which the stored bytes end up.
    pub fn dir_on_disk(&self) -> PathBuf {
        match self {
            Self::Directory(dir) => dir.clone(),
            Self::Minio { minio, .. } => minio.bucket_dir(),
        }
    }
}
