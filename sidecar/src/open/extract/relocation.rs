//! Changing the tables of the opened copy, so that loading their dump does not act on the live tables.
//!
//! A partition that goes back to its place is loaded on its own, and attached last. Copies that go to another schema
//! lose their ties to every table that does not come along: their parents and their foreign keys. Their triggers, rules
//! and statistics objects go too.

use crate::open::server::session::SuperuserSession;
use crate::reporting::error::{Result, invalid_settings};

/// A partition cannot be detached while another table's rows refer to it through its parent.
const DROP_KEYS_TO_PARENTS: &str = "
    SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) FROM pg_constraint
    WHERE contype = 'f' AND conparentid = 0 AND conrelid <> ALL($1)
      AND confrelid IN (SELECT pg_partition_ancestors(taken::regclass) FROM unnest($1::oid[]) taken)";
/// For each partition whose parent does not come along, this gives a statement that detaches it and one that attaches it.
const LONE_PARTITIONS: &str = "
    SELECT format('ALTER TABLE %s DETACH PARTITION %s', inhparent::regclass, inhrelid::regclass),
           format('ALTER TABLE %s ATTACH PARTITION %s %s;', inhparent::regclass, inhrelid::regclass, pg_get_expr(relpartbound, oid))
    FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE relispartition AND inhrelid = ANY($1) AND inhparent <> ALL($1)";

/// Each query takes the OIDs of the tables, and gives statements.
const UNTYING_STEPS: [&str; 5] = [
    "SELECT format('ALTER TABLE %s NO INHERIT %s', inhrelid::regclass, inhparent::regclass)
     FROM pg_inherits WHERE inhrelid = ANY($1) AND inhparent <> ALL($1)",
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

/// Detaches those of `tables` that are partitions of other tables, and returns the statements that attach them again.
/// `pg_dump` would attach them before their rows are loaded, which would fire the live parent's triggers.
pub fn detach_lone_partitions(session: &SuperuserSession, tables: &[u32]) -> Result<Vec<String>> {
    let partitions = session.query(LONE_PARTITIONS, &[&tables])?;
    if !partitions.is_empty() {
        session.execute_generated(DROP_KEYS_TO_PARENTS, &[&tables])?;
    }
    for partition in &partitions {
        session.execute(partition.get(0))?;
    }
    Ok(partitions.iter().map(|partition| partition.get(1)).collect())
}

/// Lone partitions must have been detached.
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
