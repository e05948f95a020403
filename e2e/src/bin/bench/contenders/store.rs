//! The stores that the benchmark's tools back up to: a local directory, or MinIO on this machine.

use std::path::{Path, PathBuf};

use tiptoe_e2e::minio::Minio;

#[derive(Clone, Copy, PartialEq)]
pub enum StoreKind {
    Directory,
    Minio,
}

impl StoreKind {
    pub const ALL: [Self; 2] = [Self::Directory, Self::Minio];

    /// Returns the words for it in a table's title.
    pub fn name(self) -> &'static str {
        match self {
            Self::Directory => "a directory",
            Self::Minio => "MinIO",
        }
    }
}

pub enum Store {
    /// The tool creates this directory, and it stays when the store is dropped.
    Directory(PathBuf),
    /// This server has a bucket named `backups`, and goes away with the store.
    Minio(Minio),
}

impl Store {
    /// Returns the store in `dir`, or starts a new MinIO and ignores `dir`.
    pub fn new(kind: StoreKind, dir: &Path) -> Self {
        match kind {
            StoreKind::Directory => Self::Directory(dir.to_owned()),
            StoreKind::Minio => Self::Minio(Minio::start(None)),
        }
    }

    /// Returns the directory on this machine's disk in which the stored bytes end up.
    pub fn dir_on_disk(&self) -> PathBuf {
        match self {
            Self::Directory(dir) => dir.clone(),
            Self::Minio(minio) => minio.bucket_dir(),
        }
    }
}
