//! The sidecar's arguments and environment.
//!
//! A policy's text only ever follows `--flag=` or `--`, with `$` escaped, so it can neither add a
//! flag nor make the kubelet expand a Secret into the command line. Secrets come by named key:
//! taking a whole Secret would let its author set `LD_PRELOAD` in a privileged container.

use k8s_openapi::api::core::v1::{EnvVar, EnvVarSource, ObjectFieldSelector, SecretKeySelector};
use tiptoe_crds::NameRef;

use super::{KEYS_DIR, POSTGRES_CA_DIR, Recipe, S3_CA_DIR, SOURCE_ROOT};

pub const CA_KEY: &str = "ca.crt";

fn literal(text: impl ToString) -> String {
    text.to_string().replace('$', "$$")
}

fn flag(name: &str, value: Option<impl ToString>) -> Option<String> {
    value.map(|value| format!("--{name}={}", literal(value)))
}

pub fn arguments(recipe: &Recipe) -> Vec<String> {
    let Recipe { spec, settings, placement, layout, backup, backup_id, .. } = recipe;
    let (encryption, retention) = (spec.storage.encryption.as_ref(), spec.retention.clone().unwrap_or_default());
    let seconds = |time: std::time::Duration| format!("{}s", time.as_secs().max(1));
    let (s3, plan) = (&spec.storage.s3, &settings.plan);
    let fixed = ["backup", "--json", "--mode=online", "--result-file=/dev/termination-log", "--own-cgroup=$(POD_UID)"];
    let flags = [
        flag("id", Some(backup_id)),
        flag("root", Some(SOURCE_ROOT)),
        flag("checkpoint", spec.postgres.checkpoint.as_ref()),
        flag("database-cgroup", layout.pod_uid.as_ref()),
        flag("repo", Some(format!("s3://{}/{}", s3.bucket, s3.prefix.as_deref().unwrap_or_default()))),
        flag("s3-endpoint", s3.endpoint.as_ref()),
        flag("s3-region", s3.region.as_ref()),
        flag("s3-path-style", s3.path_style),
        flag("s3-ca-file", s3.ca_secret_ref.as_ref().map(|_| format!("{S3_CA_DIR}/{CA_KEY}"))),
        flag("s3-storage-class", s3.storage_class.as_ref()),
        flag("s3-sse", s3.server_side_encryption.as_ref()),
        flag("s3-kms-key-id", s3.kms_key_id.as_ref()),
        flag("key-file", encryption.map(|_| format!("{KEYS_DIR}/key"))),
        flag("previous-key-file", encryption.map(|_| format!("{KEYS_DIR}/previousKey"))),
        flag("compression", spec.storage.compression.as_ref()),
        flag("type", backup.spec.backup_type.as_ref()),
        flag("full-every", settings.full_every.map(seconds)),
        (backup.spec.pin == Some(true)).then(|| "--pin".to_owned()),
        flag("keep-last", retention.keep_last),
        flag("keep-within", settings.keep_within.map(seconds)),
        flag("keep-daily", retention.keep_daily),
        flag("keep-weekly", retention.keep_weekly),
        flag("keep-monthly", retention.keep_monthly),
        flag("keep-minimum", retention.keep_minimum),
        // Labels go in as facts and not as figures, so that the device can overrule them.
        flag("instance-type", placement.hardware.instance_type.as_ref()),
        flag("nvme-count", placement.hardware.machine.nvme_count),
        flag("memory-limit", Some(placement.plan.memory_bytes)),
        flag("io-mode", Some(plan.io_mode)),
        plan.tuning_off.then(|| "--no-tuning".to_owned()),
        flag("read-size", plan.read_size_bytes),
        flag("readers", plan.readers),
        flag("part-size", plan.part_size_bytes),
        flag("max-read-rate", settings.max_read_bytes_per_second),
        flag("max-upload-rate", plan.max_upload_bytes_per_second),
        flag("latency-budget", spec.tuning.as_ref().and_then(|tuning| tuning.latency_budget_percent)),
        flag("floor", spec.tuning.as_ref().and_then(|tuning| tuning.floor_percent)),
    ];
    let accepted =
        recipe.known_system_id.into_iter().flat_map(|known| [known].into_iter().chain(&spec.source.accept_system_ids));
    let lists = accepted
        .map(|id| flag("expect-cluster", Some(id)))
        .chain(layout.unmounted.iter().map(|path| flag("unmounted", Some(path))));
    let directory = layout.data_directory.iter().flat_map(|path| ["--".to_owned(), literal(path)]);
    fixed.into_iter().map(str::to_owned).chain(flags.into_iter().chain(lists).flatten()).chain(directory).collect()
}

fn plain(name: &str, value: Option<impl ToString>) -> Option<EnvVar> {
    value.map(|value| EnvVar { name: name.into(), value: Some(literal(value)), value_from: None })
}

fn from(name: &str, source: EnvVarSource) -> EnvVar {
    EnvVar { name: name.into(), value: None, value_from: Some(source) }
}

fn secret(name: &str, secret: Option<&NameRef>, key: &str, optional: bool) -> Option<EnvVar> {
    let selector =
        SecretKeySelector { name: secret?.name.clone(), key: key.into(), optional: optional.then_some(true) };
    Some(from(name, EnvVarSource { secret_key_ref: Some(selector), ..EnvVarSource::default() }))
}

pub fn environment(Recipe { spec, layout, config, .. }: &Recipe) -> Vec<EnvVar> {
    let (postgres, s3) = (&spec.postgres, &spec.storage.s3);
    let key = |name, optional| secret(name, s3.secret_ref.as_ref(), name, optional);
    let own_uid = ObjectFieldSelector { field_path: "metadata.uid".into(), api_version: None };
    let when_required = (s3.checksums.as_deref() == Some("WhenRequired")).then_some("when_required");
    let variables = [
        Some(from("POD_UID", EnvVarSource { field_ref: Some(own_uid), ..EnvVarSource::default() })),
        plain("PGHOST", Some(postgres.host.as_ref().unwrap_or(&layout.host))),
        plain("PGPORT", Some(postgres.port.unwrap_or(layout.port))),
        plain("PGDATABASE", postgres.database.as_ref()),
        plain("PGSSLMODE", postgres.ssl_mode.as_ref()),
        plain("PGSSLROOTCERT", postgres.ca_secret_ref.as_ref().map(|_| format!("{POSTGRES_CA_DIR}/{CA_KEY}"))),
        secret("PGUSER", Some(&postgres.secret_ref), "username", false),
        secret("PGPASSWORD", Some(&postgres.secret_ref), "password", false),
        key("AWS_ACCESS_KEY_ID", false),
        key("AWS_SECRET_ACCESS_KEY", false),
        key("AWS_SESSION_TOKEN", true),
        plain("AWS_REQUEST_CHECKSUM_CALCULATION", when_required),
        plain("AWS_RESPONSE_CHECKSUM_VALIDATION", when_required),
        // Otherwise a policy without credentials would quietly act as the node.
        plain("AWS_EC2_METADATA_DISABLED", (!config.allow_node_role).then_some(true)),
    ];
    variables.into_iter().flatten().collect()
}
