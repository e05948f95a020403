//! Running `pg_dump`, and printing or loading its result as one transaction.
//!
//! The dump passes through `pg_restore`, which writes the final `COMMIT` only once it has seen all of it. So a dump that
//! breaks off commits nothing, wherever its script is run.

use std::io::{self, Write};
use std::process::{Child, Command, Stdio};
use std::thread;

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
}

/// A program of the pipeline, and the thread that collects what it complains of.
struct PipedProgram {
    child: Child,
    complaints: thread::JoinHandle<String>,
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

    fn write_script(&self, mut output: impl Write + Into<Stdio>) -> Result<()> {
        let start = format!("{SCRIPT_START}{}\n", self.schema_statements.join("\n"));
        let cannot_write =
            |error| Failure::new(Reason::WriteFailed, format!("cannot write the SQL: {error}"), "check where it goes");
        output.write_all(start.as_bytes()).and_then(|()| output.flush()).map_err(cannot_write)?;

        let mut dumper = PipedProgram::start(self.pg_dump().stdin(Stdio::null()).stdout(Stdio::piped()))?;
        let mut pg_restore = Command::new(self.programs.dir.join("pg_restore"));
        pg_restore.args(["--single-transaction", "--file=-"]);
        let scripter =
            PipedProgram::start(pg_restore.stdin(dumper.child.stdout.take().expect("it is piped")).stdout(output))?;
        // The command holds this process's ends of both pipes, which would keep the others waiting.
        drop(pg_restore);

        let complaints: Vec<String> =
            [dumper.finish(), scripter.finish()].into_iter().filter_map(|end| end.err()).collect();
        if complaints.is_empty() {
            return Ok(());
        }
        Err(server_failed(
            format!("the dump broke off: {}", complaints.join("\n")),
            "look at that moment with `tiptoe open`",
        ))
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
        command.args(self.table_patterns.iter().map(|pattern| format!("--table={pattern}")));
        command
    }
}

impl PipedProgram {
    fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.stderr(Stdio::piped()).spawn().map_err(|error| {
            let message = format!("cannot run {}: {error}", command.get_program().display());
            server_failed(message, "install PostgreSQL's client programs beside its server")
        })?;
        let mut stderr = child.stderr.take().expect("it is piped");
        let complaints = thread::spawn(move || {
            let mut bytes = Vec::new();
            io::copy(&mut stderr, &mut bytes).ok();
            String::from_utf8_lossy(&bytes).trim().to_owned()
        });
        Ok(Self { child, complaints })
    }

    /// Waits for the program. If it has failed, the error is what it printed.
    fn finish(mut self) -> std::result::Result<(), String> {
        let has_succeeded = self.child.wait().is_ok_and(|status| status.success());
        let complaints = self.complaints.join().expect("no panic");
        if has_succeeded { Ok(()) } else { Err(complaints) }
    }
}
