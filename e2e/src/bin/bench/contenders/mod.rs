//! The contenders are tiptoe and the tools that it is compared with, which are called its peers.

mod commands;
pub mod sink;
mod store;

pub use self::commands::{
    Contender, NamedContender, WalgReads, available_contenders, backrest_command, basebackup_command,
    create_backrest_stanza, discarding_basebackup_command, tiptoe_on,
};
pub use self::store::{Store, StoreKind};
