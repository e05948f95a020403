//! Which major version of PostgreSQL wrote a page of WAL, for the few records whose layout has changed.

/// `XLOG_PAGE_MAGIC` of `access/xlog_internal.h`, which starts every page and grows with each major version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WalVersion(pub u16);

impl WalVersion {
    pub const POSTGRES_15: Self = Self(0xD110);
    pub const POSTGRES_18: Self = Self(0xD118);
}
