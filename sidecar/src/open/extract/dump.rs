//! Running `pg_dump`, and printing or loading its result as one transaction.
//!
//! The dump passes through `pg_restore`, and the final `COMMIT` is written only once that has seen all of it. So a dump
//! that breaks off commits nothing, wherever its script is run.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};

use super::piped_program::PipedProgram;
use crate::open::server::programs::Programs;
use crate::open::server::server_failed;
use crate::open::server::session::{OWN_SETTINGS, ServerAddress};
use crate::reporting::error::{Failure, Reason, Result};

/// The script's own `BEGIN` follows this one, and would otherwise cause a warning.
const SCRIPT_START: &str = "BEGIN;\nSET client_min_messages = error;\nSET client_encoding = 'UTF8';\n";

#[derive(Clone, Copy)]
pub enum DumpDestination<'a> {
    StandardOutput,
    /// A connection string as `psql` takes it. What it leaves out comes from the usual variables.
    Server(&'a str),
}

pub struct Dump<'a> {
    pub programs: &'a Programs,
    pub address: &'a ServerAddress,
    pub database: &'a str,
    /// With none, the whole database is dumped.
    pub table_patterns: Vec<String>,
    /// These create the tables' schemas where they are missing.
    pub schema_statements: Vec<String>,
    /// These attach partitions to their live parents, once all else is loaded.
    pub attach_statements: Vec<String>,
    /// Whether the database keeps any bytes as they came, and so converts nothing.
    pub is_sql_ascii: bool,
}

impl Dump<'_> {
    pub fn send_to(&self, destination: DumpDestination) -> Result<()> {
        let DumpDestination::Server(conninfo) = destination else {
            return self.write_script(io::stdout());
        };
        let mut psql = Command::new(self.programs.dir.join("psql"));
        psql.args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--set=VERBOSITY=terse"]);
        psql.arg(format!("--dbname={conninfo}")).env("PGDATABASE", self.database);
        let mut loader = PipedProgram::start(psql.stdin(Stdio::piped()).stdout(Stdio::null()))?;
        let written = self.write_script(loader.child.stdin.take().expect("it is piped"));
        // If the loader has failed, the others have only lost their reader.
        loader.finish().map_err(|complaints| {
            let hint = "a table that exists is never replaced: pass --as-schema NAME to put the copy beside it";
            let hint =
                if complaints.contains("already exists") { hint } else { "check --into, or print the SQL and edit it" };
            Failure::new(Reason::WriteFailed, format!("nothing was loaded: {complaints}"), hint)
        })?;
        written
    }

    fn write_script(&self, mut output: impl Write + AsFd) -> Result<()> {
        let start = format!("{SCRIPT_START}{}\n", self.schema_statements.join("\n"));
        let cannot_write =
            |error| Failure::new(Reason::WriteFailed, format!("cannot write the SQL: {error}"), "check where it goes");
        output.write_all(start.as_bytes()).and_then(|()| output.flush()).map_err(cannot_write)?;

        let mut dumper = PipedProgram::start(self.pg_dump().stdin(Stdio::null()).stdout(Stdio::piped()))?;
        let mut pg_restore = Command::new(self.programs.dir.join("pg_restore"));
        pg_restore.arg("--file=-").stdout(output.as_fd().try_clone_to_owned().map_err(cannot_write)?);
        // Without this option, it would commit after large objects. A dump of tables has none.
        if self.attach_statements.is_empty() {
            pg_restore.arg("--single-transaction");
        }
        let scripter = PipedProgram::start(pg_restore.stdin(dumper.child.stdout.take().expect("it is piped")))?;
        // The command holds this process's ends of both pipes, which would keep the others waiting.
        drop(pg_restore);

        let complaints: Vec<String> =
            [dumper.finish(), scripter.finish()].into_iter().filter_map(|end| end.err()).collect();
        if !complaints.is_empty() {
            let message = format!("the dump broke off: {}", complaints.join("\n"));
            return Err(server_failed(message, "look at that moment with `tiptoe open`"));
        }
        if self.attach_statements.is_empty() {
            return Ok(());
        }
        let end = format!("SET client_encoding = 'UTF8';\n{}\nCOMMIT;\n", self.attach_statements.join("\n"));
        output.write_all(end.as_bytes()).and_then(|()| output.flush()).map_err(cannot_write)
    }

    fn pg_dump(&self) -> Command {
        let mut command = Command::new(self.programs.dir.join("pg_dump"));
        self.address.direct(&mut command);
        // In a variable, the database's name is never taken for a connection string.
        command.env("PGDATABASE", self.database).env("PGOPTIONS", OWN_SETTINGS).env_remove("PGCLIENTENCODING");
        command.args(["--format=custom", "--compress=0", "--no-subscriptions"]);
        if !self.table_patterns.is_empty() {
            command.args(["--strict-names", "--no-publications"]);
        }
        // `pg_dump` reads its patterns in the encoding of its output, which is by default the database's.
        if !self.is_sql_ascii && self.table_patterns.iter().any(|pattern| !pattern.is_ascii()) {
            command.arg("--encoding=UTF8");
        }
        command.args(self.table_patterns.iter().map(|pattern| format!("--table={pattern}")));
        command
    }
}
