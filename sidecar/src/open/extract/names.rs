//! Finding the database and the tables that the user has named. A name is text: no character in it has a meaning.

use crate::open::server::session::SuperuserSession;
use crate::reporting::error::{Failure, Reason, Result, invalid_settings};

const NEAREST_SHOWN: usize = 5;

/// Tables, views and their kin, apart from PostgreSQL's own.
const TABLES: &str = "
    SELECT c.oid, relname::text, nspname || '.' || relname, format('%I.%I', nspname, relname), quote_ident(relname), relkind IN ('r', 'p')
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'm', 'v', 'f', 'S') AND relpersistence <> 't' AND c.oid >= 16384
    ORDER BY 3";
const PARTITIONS: &str = "SELECT relid::oid FROM unnest($1::oid[]) parent, pg_partition_tree(parent::regclass)";

#[derive(Clone)]
pub struct Table {
    pub oid: u32,
    name: String,
    /// `schema.name`, with nothing quoted.
    pub full_name: String,
    /// Both as SQL would have them.
    quoted_full_name: String,
    quoted_name: String,
    /// This is false for a view or a sequence.
    is_table: bool,
}

/// Fails, naming the nearest ones, if there is no such database.
pub fn check_database(session: &SuperuserSession, wanted: &str) -> Result<()> {
    let names = session.texts("SELECT datname::text FROM pg_catalog.pg_database WHERE datallowconn", &[])?;
    if names.iter().any(|name| name == wanted) {
        return Ok(());
    }
    Err(not_found("database", wanted, names.iter().map(|name| (distance(wanted, name), name)).collect()))
}

/// Returns the `wanted` tables and all their partitions, or every table if none is named.
pub fn select_tables(session: &SuperuserSession, wanted: &[String]) -> Result<Vec<Table>> {
    let to_table = |row: &tokio_postgres::Row| Table {
        oid: row.get(0),
        name: row.get(1),
        full_name: row.get(2),
        quoted_full_name: row.get(3),
        quoted_name: row.get(4),
        is_table: row.get(5),
    };
    let mut tables: Vec<Table> = session.query(TABLES, &[])?.iter().map(to_table).collect();
    if wanted.is_empty() {
        tables.retain(|table| table.is_table);
        if tables.is_empty() {
            return Err(Failure::new(
                Reason::NameNotFound,
                "the database has no table at that moment",
                "choose another moment",
            ));
        }
        return Ok(tables);
    }
    let mut oids = wanted.iter().map(|name| Ok(find_table(&tables, name)?.oid)).collect::<Result<Vec<u32>>>()?;
    let partitions = session.query(PARTITIONS, &[&oids])?;
    oids.extend(partitions.iter().map(|row| row.get::<_, u32>(0)));
    tables.retain(|table| oids.contains(&table.oid));
    Ok(tables)
}

/// A name is looked for with its schema first, and then without. A name that fits several tables is refused.
fn find_table<'a>(tables: &'a [Table], wanted: &str) -> Result<&'a Table> {
    let spellings: [fn(&Table) -> &String; 4] =
        [|table| &table.quoted_full_name, |table| &table.full_name, |table| &table.name, |table| &table.quoted_name];
    for spelling in spellings {
        let matches: Vec<&Table> = tables.iter().filter(|table| spelling(table) == wanted).collect();
        match matches[..] {
            [] => {}
            [table] => return Ok(table),
            _ => {
                let names: Vec<&str> = matches.iter().map(|table| table.quoted_full_name.as_str()).collect();
                let message = format!("several tables are named {wanted:?}");
                return Err(invalid_settings(message, format!("name one of: {}", names.join(", "))));
            }
        }
    }
    let distance_of = |table: &Table| distance(wanted, &table.name).min(distance(wanted, &table.full_name));
    Err(not_found("table", wanted, tables.iter().map(|table| (distance_of(table), &table.full_name)).collect()))
}

fn distance(wanted: &str, name: &str) -> usize {
    strsim::damerau_levenshtein(&wanted.to_lowercase(), &name.to_lowercase())
}

/// `candidates` are the names that there are, each after its distance from the wanted one.
fn not_found(kind: &str, wanted: &str, mut candidates: Vec<(usize, &String)>) -> Failure {
    candidates.sort();
    let nearest: Vec<String> = candidates.iter().take(NEAREST_SHOWN).map(|(_, name)| format!("{name:?}")).collect();
    let there_is = if nearest.is_empty() {
        "there is none at all".to_owned()
    } else {
        format!("the nearest are {}", nearest.join(", "))
    };
    let hint = "check the name, or find an earlier moment with `tiptoe history`";
    Failure::new(Reason::NameNotFound, format!("there is no {kind} {wanted:?} at that moment; {there_is}"), hint)
}
