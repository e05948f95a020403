//! Finding the database and the tables that the user has named. A name is text: no character in it has a meaning.

use crate::open::server::session::SuperuserSession;
use crate::reporting::error::{Failure, Reason, Result, invalid_settings};

const NEAREST_SHOWN: usize = 5;

/// Tables, views and their kin, apart from PostgreSQL's own.
const TABLES: &str = "
    SELECT c.oid, relname::text, nspname || '.' || relname, format('%I.%I', nspname, relname), quote_ident(relname), relkind IN ('r', 'p'),
           (SELECT extname::text FROM pg_depend d JOIN pg_extension e ON e.oid = refobjid
            WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'm', 'v', 'f', 'S') AND relpersistence <> 't' AND c.oid >= 16384
    ORDER BY 3";
const DESCENDANTS: &str = "
    WITH RECURSIVE tree (member) AS (
        SELECT unnest($1::oid[]) UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = member)
    SELECT member FROM tree";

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
    /// The extension that the table is a part of.
    extension: Option<String>,
}

impl Table {
    /// Of an extension's table `pg_dump` gives at most the rows, which would be added to those of the live table.
    fn oid_unless_of_extension(&self) -> Result<u32> {
        let Some(extension) = &self.extension else { return Ok(self.oid) };
        let message = format!("{:?} is a part of the extension {extension:?}", self.full_name);
        Err(invalid_settings(message, "read its rows with `tiptoe open -- psql`"))
    }
}

/// Fails, naming the nearest ones, if there is no such database.
pub fn check_database(session: &SuperuserSession, wanted: &str) -> Result<()> {
    let names = session.texts("SELECT datname::text FROM pg_catalog.pg_database WHERE datallowconn", &[])?;
    if names.iter().any(|name| name == wanted) {
        return Ok(());
    }
    Err(not_found("database", wanted, names.iter().map(|name| (distance(wanted, name), name)).collect()))
}

/// Returns the `wanted` tables and all their partitions and children, or every table if none is named.
pub fn select_tables(session: &SuperuserSession, wanted: &[String]) -> Result<Vec<Table>> {
    let to_table = |row: &tokio_postgres::Row| Table {
        oid: row.get(0),
        name: row.get(1),
        full_name: row.get(2),
        quoted_full_name: row.get(3),
        quoted_name: row.get(4),
        is_table: row.get(5),
        extension: row.get(6),
    };
    let mut tables: Vec<Table> = session.query(TABLES, &[])?.iter().map(to_table).collect();
    if wanted.is_empty() {
        tables.retain(|table| table.is_table && table.extension.is_none());
        if tables.is_empty() {
            return Err(Failure::new(
                Reason::NameNotFound,
                "the database has no table at that moment",
                "choose another moment",
            ));
        }
        return Ok(tables);
    }
    let mut oids =
        wanted.iter().map(|name| find_table(&tables, name)?.oid_unless_of_extension()).collect::<Result<Vec<u32>>>()?;
    let descendants = session.query(DESCENDANTS, &[&oids])?;
    oids.extend(descendants.iter().map(|row| row.get::<_, u32>(0)));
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
