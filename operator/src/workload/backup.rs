//! The Job of one attempt at a backup.

use k8s_openapi::api::batch::v1::Job;
use tiptoe_crds::backup::Backup;
use tiptoe_crds::policy::PolicySpec;

use super::words::{flag, own_uid, switch, time_flag};
use super::{Identity, Sidecar};
use crate::settings::Settings;
use crate::settings::config::Config;
use crate::target::Placement;
use crate::target::layout::Layout;

pub struct Recipe<'a> {
    pub backup: &'a Backup,
    pub backup_id: &'a str,
    /// The cluster that the policy last found here.
    pub known_system_ids: &'a [&'a String],
    /// Those that the policy last found at its other targets.
    pub neighbour_system_ids: &'a [&'a String],
    pub spec: &'a PolicySpec,
    pub settings: &'a Settings,
    pub placement: &'a Placement,
    pub layout: &'a Layout,
    pub config: &'a Config,
}

pub fn build(name: String, recipe: &Recipe) -> Job {
    let Recipe { backup, backup_id, known_system_ids, spec, settings, placement, layout, config, .. } = *recipe;
    let (plan, retention) = (&settings.plan, spec.retention.clone().unwrap_or_default());
    let mut sidecar = Sidecar::new(
        config,
        &["backup", "--mode=online", "--own-cgroup=$(POD_UID)"],
        spec.service_account_name.as_ref(),
    );
    sidecar.variables([own_uid("POD_UID")]);
    sidecar.reach_database(&spec.postgres, placement, layout);
    sidecar.reach_store(&spec.storage);
    sidecar.flags([
        flag("id", Some(backup_id)),
        flag("checkpoint", spec.postgres.checkpoint.as_ref()),
        flag("database-cgroup", layout.pod_uid.as_ref()),
        flag("compression", spec.storage.compression.as_ref()),
        flag("type", backup.spec.backup_type.as_ref()),
        time_flag("full-every", settings.full_every),
        switch("pin", backup.spec.pin == Some(true)),
        flag("keep-last", retention.keep_last),
        time_flag("keep-within", settings.keep_within),
        flag("keep-daily", retention.keep_daily),
        flag("keep-weekly", retention.keep_weekly),
        flag("keep-monthly", retention.keep_monthly),
        time_flag("keep-wal-within", settings.keep_wal_within),
        flag("keep-minimum", retention.keep_minimum),
        // Labels go in as facts and not as figures, so that the device can overrule them.
        flag("instance-type", placement.hardware.instance_type.as_ref()),
        flag("nvme-count", placement.hardware.machine.nvme_count),
        flag("memory-limit", Some(placement.plan.memory_bytes)),
        flag("io-mode", Some(plan.io_mode)),
        switch("no-tuning", plan.tuning_off),
        flag("read-size", plan.read_size_bytes),
        flag("readers", plan.readers),
        flag("part-size", plan.part_size_bytes),
        flag("max-read-rate", settings.max_read_bytes_per_second),
        flag("max-upload-rate", plan.max_upload_bytes_per_second),
        flag("latency-budget", spec.tuning.as_ref().and_then(|tuning| tuning.latency_budget_percent)),
        flag("floor", spec.tuning.as_ref().and_then(|tuning| tuning.floor_percent)),
    ]);
    let accepted = known_system_ids
        .iter()
        .copied()
        .chain(spec.source.accept_system_ids.iter().filter(|_| !known_system_ids.is_empty()));
    sidecar.flags(accepted.map(|id| flag("expect-cluster", Some(id))));
    sidecar.flags(recipe.neighbour_system_ids.iter().map(|id| flag("beside-cluster", Some(id))));
    sidecar.flags(layout.unmounted.iter().map(|path| flag("unmounted", Some(path))));
    let identity = if placement.privileged { Identity::Privileged } else { Identity::of_database(layout) };
    let pod = sidecar.into_pod_spec(&identity, placement.plan.memory_bytes);
    super::job((backup, name), "backup", &spec.pod_labels, pod, settings.timeout)
}
