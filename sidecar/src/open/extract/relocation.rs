//! Moving tables of the opened copy into another schema, so that their dump loads beside the originals.
//!
//! What is loaded must not hold on to the live tables or act on them. So the copies lose their ties to every table that
//! does not come along: their parents and their foreign keys. Their triggers, rules and statistics objects go too.

use crate::open::server::session::SuperuserSession;
use crate::reporting::error::{Result, invalid_settings};

/// Each query takes the OIDs of the tables, and gives statements.
const UNTYING_STEPS: [&str; 5] = [
    "SELECT CASE WHEN relispartition THEN format('ALTER TABLE %s DETACH PARTITION %s', inhparent::regclass, inhrelid::regclass)
                 ELSE format('ALTER TABLE %s NO INHERIT %s', inhrelid::regclass, inhparent::regclass) END
     FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhrelid = ANY($1) AND inhparent <> ALL($1)",
    "SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname)
     FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND conrelid = ANY($1) AND confrelid <> ALL($1)",
    "SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass)
     FROM pg_trigger WHERE NOT tgisinternal AND tgparentid = 0 AND tgrelid = ANY($1)",
    "SELECT format('DROP RULE %I ON %s', rulename, ev_class::regclass)
     FROM pg_rewrite WHERE rulename <> '_RETURN' AND ev_class = ANY($1)",
    "SELECT format('DROP STATISTICS %s.%I', stxnamespace::regnamespace, stxname)
     FROM pg_statistic_ext WHERE stxrelid = ANY($1)",
];

/// A schema of that name may be in the copy already, with the same tables from an earlier rescue. It steps aside.
const MAKE_SCHEMA: &str = "
    SELECT format('ALTER SCHEMA %I RENAME TO %I', nspname, 'tiptoe_' || oid) FROM pg_namespace
    WHERE nspname = $2::text AND EXISTS (SELECT FROM pg_class old JOIN pg_class moved USING (relname)
                                         WHERE old.relnamespace = pg_namespace.oid AND moved.oid = ANY($1) AND old.oid <> ALL($1))
    UNION ALL SELECT format('CREATE SCHEMA IF NOT EXISTS %I', $2::text)";
const MOVE: &str =
    "SELECT format('ALTER TABLE %s SET SCHEMA %I', moved::regclass, $2::text) FROM unnest($1::oid[]) moved";

/// PostgreSQL would cut a longer name short without failing.
const MAX_NAME_BYTES: usize = 63;

pub fn move_to_schema(session: &SuperuserSession, tables: &[u32], schema: &str) -> Result<()> {
    if schema.is_empty() || schema.len() > MAX_NAME_BYTES {
        return Err(invalid_settings(
            format!("{schema:?} cannot be the name of a schema"),
            "give one of 1 to 63 bytes",
        ));
    }
    for step in UNTYING_STEPS {
        session.execute_generated(step, &[&tables])?;
    }
    session.execute_generated(MAKE_SCHEMA, &[&tables, &schema])?;
    session.execute_generated(MOVE, &[&tables, &schema])
}
