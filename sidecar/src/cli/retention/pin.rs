//! `tiptoe pin` and `tiptoe unpin`

use serde_json::json;

use crate::cli::BackupNameArgs;
use crate::cli::options::repository::RepositoryArgs;
use crate::cli::output::report::Report;
use crate::reporting::error::Result;

pub fn run(name: &BackupNameArgs, pinned: bool, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let (repository, id) = (repository.open()?, &name.id);
    let cluster = repository.find_of_one_cluster(name.cluster.as_ref(), Some(id))?.remove(0).cluster;
    if pinned {
        // A prune that has already looked at the pins must not take the backup after all.
        let lease = repository.lease_backup(&repository.select(Some(&cluster), Some(id))?)?;
        lease.release_after(repository.set_pinned(&cluster, id, true))?;
    } else {
        repository.set_pinned(&cluster, id, false)?;
    }
    let text = format!("backup {id} is {}", if pinned { "pinned" } else { "not pinned" });
    report.either(text, &json!({"event": "pin", "id": id, "cluster": cluster, "pinned": pinned}));
    Ok(0)
}
