//! The marker, `tiptoe.json`, which says that a location is a repository, of which format, and whether it is encrypted.
//!
//! It holds no random value, so two first backups may race to write it on any store.

use serde::{Deserialize, Serialize};

use super::encoding::cipher;
use super::{Format, document};
use crate::reporting::error::{Failure, Reason, Result, damaged};

/// Whether a repository is encrypted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encryption {
    Off,
    On,
}

/// What the marker says.
#[derive(Clone, Copy)]
pub struct Marker {
    pub format: Format,
    pub encryption: Encryption,
}

#[derive(Serialize, Deserialize)]
struct StoredMarker {
    format: Format,
    /// The name of the cipher.
    #[serde(default)]
    encryption: Option<String>,
}

pub fn encode(Marker { format, encryption }: Marker) -> Vec<u8> {
    let cipher_name = match encryption {
        Encryption::Off => None,
        Encryption::On => Some(cipher::NAME.to_owned()),
    };
    serde_json::to_vec(&StoredMarker { format, encryption: cipher_name }).expect("plain data")
}

/// Fails if this release cannot read the repository. Messages call the marker `name`.
pub fn decode(name: &str, json: &[u8]) -> Result<Marker> {
    document::check_format(name, json)?;
    let StoredMarker { format, encryption } =
        serde_json::from_slice(json).map_err(|error| damaged(format_args!("{name} is malformed: {error}")))?;
    match encryption.as_deref() {
        None => Ok(Marker { format, encryption: Encryption::Off }),
        Some(cipher::NAME) => Ok(Marker { format, encryption: Encryption::On }),
        Some(other) => {
            let message = format!("cannot open {name}: it is encrypted with {other}, which this release cannot read");
            Err(Failure::new(Reason::RepositoryUnsupported, message, "upgrade tiptoe"))
        }
    }
}
