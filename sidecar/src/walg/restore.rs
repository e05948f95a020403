//! Restoring one of wal-g's backups into a directory on which a stock PostgreSQL recovers by itself.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::ops::ControlFlow::Continue;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::Instant;

use tiptoe_api::event::{RestoreSummary, Stage, Warning};

use super::archives::{Layer, Unpacked, make_dirs};
use super::catalog::{Backup, Catalog};
use super::log::Log;
use super::recovery::Recovery;
use crate::postgres::on_disk::control::{self, Capacity, Control};
use crate::postgres::on_disk::recovery_settings;
use crate::postgres::on_disk::wal_record::{Meaning, WalRecord};
use crate::reporting::error::{Result, invalid_settings, unwritable};
use crate::reporting::observer::Observer;
use crate::restore::Request;
use crate::restore::destination::claim::{self, Claim, STAGED_CONTROL_PATH};
use crate::restore::destination::{attributes, space, tablespaces};
use crate::restore::startup::staging::prepare_tablespace;

/// Without `replay`, the directory gets neither WAL nor settings, as from `wal-g backup-fetch`. With it, a
/// bare request touches no other directory.
pub fn restore(
    catalog: &Catalog,
    backup: &Backup,
    replay: Option<(&Log, &Recovery)>,
    request: &Request,
    observer: &dyn Observer,
) -> Result<RestoreSummary> {
    if request.delta {
        return Err(invalid_settings("--delta cannot compare with a backup of wal-g's", "choose an empty directory"));
    }
    if request.fetch_command.is_some() {
        let hint = "use backup-fetch, with wal-fetch as the restore_command";
        return Err(invalid_settings("--fetch-wal is not for a backup of wal-g's", hint));
    }
    let (started, chain, dir) = (Instant::now(), catalog.chain(&backup.name)?, tablespaces::real(&request.target)?);
    let mut layers: Vec<_> = chain.iter().map(|it| Layer::open(catalog, it)).collect::<Result<_>>()?;
    for at in (1..layers.len()).rev() {
        layers[at - 1].wanted = Some(layers[at].inherited());
    }
    let originals: Vec<_> = backup.tablespaces().into_iter().filter(|it| backup.inner_path(it).is_none()).collect();
    tablespaces::refuse_unused_mappings(&originals, &request.tablespaces)?;
    let placed = tablespaces::place(&originals, &request.tablespaces, request.tablespaces_under.as_deref(), &dir)?;
    claim::check(&dir, "choose an empty directory")?;
    for (oid, dir) in &placed {
        claim::check(dir, &format!("send this tablespace to an empty directory with --tablespace {oid}=NEW"))?;
    }
    let full_bytes = chain[0].sentinel.uncompressed_size;
    // wal-g does not record how much each tablespace takes.
    if request.check_space && placed.is_empty() {
        space::check(&[(&dir, full_bytes)])?;
    }
    let mut summary = RestoreSummary {
        id: backup.name.clone(),
        cluster: backup.cluster(),
        files: 0,
        written_bytes: full_bytes,
        fetched_bytes: layers.iter().map(Layer::stored_bytes).sum(),
        recovers_to: replay.map(|(_, it)| it.stop.last_record.to_string()),
        timeline: replay.map(|(_, it)| it.history.timeline.0),
        dry_run: request.dry_run,
        seconds: 0.0,
    };
    if request.dry_run {
        return Ok(summary);
    }

    let directorys_owner = dir.ancestors().find_map(|it| it.metadata().ok()).map(|it| (it.uid(), it.gid()));
    let own = Claim::take(&dir)?;
    let others: Vec<_> = placed.iter().map(|(_, dir)| Claim::take(dir)).collect::<Result<_>>()?;
    ["pg_tblspc", "pg_wal/archive_status"].iter().try_for_each(|name| make_dirs(&dir.join(name)))?;
    placed.iter().try_for_each(|(oid, place)| link_tablespace(&dir, *oid, place))?;
    for (oid, inner) in backup.tablespaces().iter().filter_map(|it| Some((it.oid, backup.inner_path(it)?))) {
        make_dirs(&dir.join(inner.to_string()))?;
        link_tablespace(&dir, oid, format!("../{inner}").as_ref())?;
    }
    observer.total(summary.fetched_bytes);
    observer.stage(Stage::Copying);
    let (mut files, mut owner) = (BTreeSet::new(), None);
    summary.written_bytes = 0;
    for layer in &layers {
        let Unpacked { files: now, bytes, owner: own, .. } =
            layer.unpack(Some(&dir), &files, request.downloads, observer)?;
        (files, owner, summary.written_bytes) = (now, own, summary.written_bytes + bytes);
    }
    let mut tops: Vec<_> = others.iter().chain([&own]).map(|claim| claim.dir.clone()).collect();
    if let Some((log, recovery)) = replay {
        tops.extend(stage(log, recovery, &dir, request)?);
        configure(log, recovery, &dir, request, observer)?;
    }
    observer.stage(Stage::Finishing);
    for original in originals.iter().filter(|_| request.keep_tablespace_links) {
        link_tablespace(&dir, original.oid, original.location.as_ref())?;
    }
    // PostgreSQL never runs as root, so that is a writer that records no owner.
    let owner = owner.into_iter().chain(directorys_owner).find(|(uid, _)| *uid != 0);
    if owner.is_none() && attributes::restores_owners() {
        observer.warn(Warning::new("OwnerUnknown", "the backup names no owner; give the files to PostgreSQL's user"));
    }
    for top in &tops {
        // The top of a mounted volume often belongs to someone else.
        fs::set_permissions(top, Permissions::from_mode(0o700)).ok();
        let given = owner.filter(|_| attributes::restores_owners()).map_or(Ok(()), |owner| hand_over(top, owner));
        given.and_then(|()| Ok(rustix::fs::syncfs(File::open(top)?)?)).map_err(|error| unwritable(top, error))?;
    }
    others.into_iter().try_for_each(Claim::release)?;
    own.release_as(&dir.join(STAGED_CONTROL_PATH), &dir.join(control::PATH))?;
    Ok(RestoreSummary { files: files.len() as u64, seconds: started.elapsed().as_secs_f64(), ..summary })
}

pub fn link_tablespace(dir: &Path, oid: u32, target: &Path) -> Result<()> {
    let link = dir.join(format!("pg_tblspc/{oid}"));
    fs::remove_file(&link).ok();
    symlink(target, &link).map_err(|error| unwritable(&link, error))
}

fn hand_over(path: &Path, (uid, gid): (u32, u32)) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() {
        claim::names(path)?.iter().try_for_each(|child| hand_over(child, (uid, gid)))?;
    }
    lchown(path, Some(uid), Some(gid))
}

fn write(path: &Path, contents: &[u8], len: u64) -> Result<()> {
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    let written = file.and_then(|mut file| file.write_all(contents).and_then(|()| file.set_len(len)));
    written.map_err(|error| unwritable(path, error))
}

fn replace(dir: &Path, name: &str, contents: &[u8]) -> Result<()> {
    write(&dir.join(name), contents, contents.len() as u64)
}

/// Returns where replay will make tablespaces.
fn stage(
    log: &Log,
    Recovery { backup, history, stop }: &Recovery,
    dir: &Path,
    request: &Request,
) -> Result<Vec<PathBuf>> {
    let mut created = Vec::<PathBuf>::new();
    let visit = |record: WalRecord| {
        match record.meaning {
            Meaning::CreateTablespace { location, .. } if !location.is_empty() && record.start >= backup.start() => {
                created.push(location.into());
            }
            _ => {}
        }
        Continue(())
    };
    let keep = |segment, raw: &[u8]| {
        write(&dir.join("pg_wal").join(log.name(history, segment)), raw, log.geometry.segment_bytes)
    };
    log.scan(history, backup.start()..stop.end, visit, keep)?;
    if let Some(location) = created.first().filter(|_| request.bare) {
        let message = format!("a tablespace was created in {} during {}", location.display(), backup.name);
        return Err(invalid_settings(message, "restore it, or export another backup"));
    }
    created.iter().try_for_each(|location| prepare_tablespace(location)).map(|()| created)
}

fn configure(
    log: &Log,
    Recovery { backup, history, stop }: &Recovery,
    dir: &Path,
    request: &Request,
    observer: &dyn Observer,
) -> Result<()> {
    let read = |name| fs::read(dir.join(name)).unwrap_or_default();
    if let Some(changed) = recovery_settings::without_data_directory(&read(recovery_settings::CONF_PATH)) {
        observer.warn(Warning::new("SettingRemoved", recovery_settings::DATA_DIRECTORY_REMOVED));
        replace(dir, recovery_settings::CONF_PATH, &changed)?;
    }
    let start = recovery_settings::Start {
        first: Some(log.history_of(backup).timeline),
        history,
        last_record: Some(stop.last_record),
        standby: request.standby,
        primary_conninfo: request.primary_conninfo.as_deref(),
        capacity: Capacity::default(),
        fetching: None,
    };
    if let Some(changed) = Control::parse(read(STAGED_CONTROL_PATH)).and_then(|control| control.leading_to(history)) {
        replace(dir, STAGED_CONTROL_PATH, &changed)?;
    }
    for (path, text) in start.history_files(&log.listing.histories) {
        replace(dir, &path, text.as_bytes())?;
    }
    let auto_conf = recovery_settings::auto_conf(&read(recovery_settings::AUTO_CONF_PATH), request.archive_mode);
    replace(dir, recovery_settings::AUTO_CONF_PATH, &auto_conf)?;
    start.settings_files(auto_conf).iter().try_for_each(|(path, contents)| replace(dir, path, contents))
}
