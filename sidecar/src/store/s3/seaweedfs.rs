//! Recognising SeaweedFS before 4.39, whose ordinary listings can leave objects out.
//!
//! That server reads only as many entries of a folder as the page has room for. It counts a folder that deletions have
//! emptied among them, and then takes the page's spare room to mean that nothing follows. So after a prune the WAL
//! archive can seem to end early. A listing with a delimiter shows empty folders too, and so is whole.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use aws_sdk_s3::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_s3::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_s3::error::BoxError;

const FIRST_VERSION_WITH_WHOLE_LISTINGS: (u32, u32) = (4, 39);

/// Learns from the `Server` header of answers whether the store is such a SeaweedFS. Its clones share what it learns.
#[derive(Clone, Debug, Default)]
pub(super) struct OldSeaweedDetector {
    has_seen_it: Arc<AtomicBool>,
}

impl OldSeaweedDetector {
    pub(super) fn has_seen_it(&self) -> bool {
        self.has_seen_it.load(Relaxed)
    }
}

impl Intercept for OldSeaweedDetector {
    fn name(&self) -> &'static str {
        "OldSeaweedDetector"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _components: &RuntimeComponents,
        _config: &mut ConfigBag,
    ) -> std::result::Result<(), BoxError> {
        if context.response().headers().get("server").is_some_and(is_old_seaweedfs) {
            self.has_seen_it.store(true, Relaxed);
        }
        Ok(())
    }
}

/// `server` is a header such as `SeaweedFS 30GB 4.18`. A version that cannot be read counts as old.
fn is_old_seaweedfs(server: &str) -> bool {
    let version = server.split(' ').find_map(|word| {
        let (major, minor) = word.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    });
    server.starts_with("SeaweedFS") && version.is_none_or(|version| version < FIRST_VERSION_WITH_WHOLE_LISTINGS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_seaweedfs_before_the_fix_is_walked() {
        for (server, is_old) in [
            ("SeaweedFS 30GB 4.18", true),
            ("SeaweedFS 8000GB 3.97", true),
            ("SeaweedFS 30GB 4.38", true),
            ("SeaweedFS S3", true),
            ("SeaweedFS 30GB 4.39", false),
            ("SeaweedFS 30GB 5.00", false),
            ("MinIO", false),
            ("nginx 1.27", false),
        ] {
            assert_eq!(is_old_seaweedfs(server), is_old, "{server}");
        }
    }
}
