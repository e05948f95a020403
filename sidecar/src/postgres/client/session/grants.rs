//! Checking that the role may take a backup. A role that may not is told all that it lacks at once, with the SQL that
//! grants it.

use tokio_postgres::Client;

use super::query::Query;
use crate::reporting::error::{Failure, Reason, Result};

const GRANTS_SQL: &str = "
    SELECT quote_ident(rolname) AS role,
           quote_ident(current_database()) AS database,
           rolsuper OR rolreplication AS may_replicate,
           pg_has_role('pg_read_all_settings', 'USAGE') AS may_read_settings,
           has_function_privilege($1::text, 'EXECUTE') AS may_start_backup,
           has_function_privilege($2::text, 'EXECUTE') AS may_stop_backup
    FROM pg_roles WHERE rolname = current_user";

/// The signatures of the functions that start and stop a backup.
struct BackupFunctions {
    start: &'static str,
    stop: &'static str,
}

impl BackupFunctions {
    /// PostgreSQL 15 renamed both.
    fn for_version(major_version: u32) -> Self {
        match major_version {
            14 => Self { start: "pg_start_backup(text, boolean, boolean)", stop: "pg_stop_backup(boolean, boolean)" },
            _ => Self { start: "pg_backup_start(text, boolean)", stop: "pg_backup_stop(boolean)" },
        }
    }
}

/// A privilege that a backup needs and the role lacks.
struct MissingGrant {
    name: String,
    /// The statement that grants it.
    remedy_sql: String,
}

impl MissingGrant {
    fn replication(role: &str) -> Self {
        Self { name: "REPLICATION".to_owned(), remedy_sql: format!("ALTER ROLE {role} REPLICATION;") }
    }

    fn read_all_settings(role: &str) -> Self {
        Self { name: "pg_read_all_settings".to_owned(), remedy_sql: format!("GRANT pg_read_all_settings TO {role};") }
    }

    fn execute(role: &str, function: &str) -> Self {
        Self {
            name: format!("EXECUTE on {function}"),
            remedy_sql: format!("GRANT EXECUTE ON FUNCTION {function} TO {role};"),
        }
    }
}

/// Fails unless the session's role has every privilege that a backup needs.
pub fn check_grants(client: &Client, major_version: u32) -> Result<()> {
    let functions = BackupFunctions::for_version(major_version);
    let query = Query::new("check the role's grants", GRANTS_SQL);
    let row = query.fetch_row(client, &[&functions.start, &functions.stop])?;
    let role: &str = row.get("role");
    let is_granted = |column: &str| -> bool { row.get(column) };

    let mut missing = Vec::new();
    if !is_granted("may_replicate") {
        missing.push(MissingGrant::replication(role));
    }
    if !is_granted("may_read_settings") {
        missing.push(MissingGrant::read_all_settings(role));
    }
    if !is_granted("may_start_backup") {
        missing.push(MissingGrant::execute(role, functions.start));
    }
    if !is_granted("may_stop_backup") {
        missing.push(MissingGrant::execute(role, functions.stop));
    }
    if missing.is_empty() {
        return Ok(());
    }
    Err(lacks_grants(role, row.get("database"), &missing))
}

/// The hint names the database, since a grant on a function holds only in the database where it was made.
fn lacks_grants(role: &str, database: &str, missing: &[MissingGrant]) -> Failure {
    let names: Vec<&str> = missing.iter().map(|grant| grant.name.as_str()).collect();
    let remedies: Vec<&str> = missing.iter().map(|grant| grant.remedy_sql.as_str()).collect();
    Failure::new(
        Reason::MissingPrivilege,
        format!("role {role} cannot take a backup: it lacks {}", names.join(", ")),
        format!("as a superuser in database {database}, run: {}", remedies.join(" ")),
    )
}
