//! The command lines with which the containers of one pod open a moment together.
//!
//! One container has the keys, and mounts the backup for another, which has the database's image and runs the server.

use super::command_line::{Argument, CommandLine, Invocation};
use super::options::{OutputOptions, RepositoryOptions};
use super::restore::RecoveryTarget;

/// Copies the program itself, which must be statically linked to run in another image.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CopySelfInvocation {
    pub destination: String,
}

/// Mounts a moment for whoever asks through a socket, and ends when that one does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HandOverInvocation {
    pub socket: String,
    pub scratch_directory: String,
    pub backup_id: Option<String>,
    pub cluster: Option<String>,
    pub timeline: Option<String>,
    pub recovery_target: Option<RecoveryTarget>,
    pub repository: RepositoryOptions,
    pub output: OutputOptions,
}

/// Runs a private server on a directory that another container has restored, or will mount.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServeInvocation {
    pub data_directory: String,
    /// The socket through which to ask for the mount.
    pub mounted_by: Option<String>,
    /// The port on which the server takes connections from any address.
    pub port: Option<u16>,
    pub writable: bool,
    /// Where the SQL in [`Self::SQL_VARIABLE`] runs.
    pub database: Option<String>,
    /// Directories that each hold an extension, in `lib` and `share`.
    pub extension_directories: Vec<String>,
    /// With a command, the server ends when that does.
    pub command: Vec<String>,
    pub output: OutputOptions,
}

impl ServeInvocation {
    /// SQL to run before anyone can connect goes in this variable, since it may set a password.
    pub const SQL_VARIABLE: &str = "TIPTOE_SQL";
    /// A role that shall have another password in the copy goes in this variable, and that password in the next.
    pub const LOGIN_VARIABLE: &str = "TIPTOE_LOGIN";
    pub const LOGIN_PASSWORD_VARIABLE: &str = "TIPTOE_LOGIN_PASSWORD";
}

impl Invocation for CopySelfInvocation {
    fn arguments(&self) -> Vec<Argument> {
        CommandLine::new(&["copy-self"]).finish(Some(&self.destination))
    }
}

impl Invocation for HandOverInvocation {
    fn arguments(&self) -> Vec<Argument> {
        let mut line = CommandLine::new(&["mount", "--hand-over"]);
        line.value("scratch", &self.scratch_directory);
        line.optional("backup", self.backup_id.as_ref());
        line.optional("cluster", self.cluster.as_ref());
        line.optional("timeline", self.timeline.as_ref());
        if let Some(target) = &self.recovery_target {
            target.add_to(&mut line);
        }
        self.repository.add_to(&mut line);
        self.output.add_to(&mut line);
        line.finish(Some(&self.socket))
    }
}

impl Invocation for ServeInvocation {
    fn arguments(&self) -> Vec<Argument> {
        let mut line = CommandLine::new(&["serve"]);
        line.value("dir", &self.data_directory);
        line.optional("mounted-by", self.mounted_by.as_ref());
        line.optional("port", self.port);
        line.optional("listen", self.port.map(|_| "*"));
        line.switch("writable", self.writable);
        line.repeated("extension-dir", &self.extension_directories);
        line.optional("database", self.database.as_ref());
        self.output.add_to(&mut line);
        let mut arguments = line.finish(self.command.first().map(String::as_str));
        arguments.extend(self.command.iter().skip(1).cloned().map(Argument::Literal));
        arguments
    }
}
