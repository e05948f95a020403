//! Starting a private server on a restored directory, and waiting until it has recovered.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use tiptoe_api::event::Warning;

use super::process::{POLL_INTERVAL, ServerProcess};
use super::programs::{Programs, ServerUser};
use super::server_failed;
use super::session::{ServerAddress, SuperuserSession};
use super::settings::{HBA, HBA_NAME, IDENT_NAME, SETTINGS_NAME, ServerSettings};
use crate::open::work_directory::WorkDirectory;
use crate::postgres::on_disk::control::{self, ControlFile};
use crate::postgres::on_disk::recovery_settings::{AUTO_CONF_PATH, SIGNAL_PATH, include_line};
use crate::postgres::on_disk::superusers;
use crate::reporting::error::{Result, damaged, unreadable, unwritable};
use crate::reporting::observer::Observer;

/// A socket's path has room for about 100 bytes, which a scratch directory's might not leave.
const SOCKET_PARENT: &str = "/tmp";
/// The line of `postmaster.pid`, counted from 0, in which the server says how far it has come.
const STATUS_LINE: usize = 7;
const FIRST_DATABASES: [&str; 2] = ["postgres", "template1"];
const DATABASES_WITH_PREPARED: &str = "
    SELECT DISTINCT datname::text FROM pg_catalog.pg_prepared_xacts JOIN pg_catalog.pg_database ON datname = database
    WHERE datallowconn";
const ROLLBACKS: &str = "
    SELECT pg_catalog.format('ROLLBACK PREPARED %L', gid) FROM pg_catalog.pg_prepared_xacts
    WHERE database = pg_catalog.current_database()";
const SET_PASSWORD: &str =
    "SELECT pg_catalog.format('ALTER ROLE %I PASSWORD %L VALID UNTIL %L', $1::text, $2::text, 'infinity')";

/// Reads a file, given its path in the data directory.
pub type DataFileReader = Box<dyn Fn(&Path) -> io::Result<Vec<u8>>>;

/// A restored cluster, made ready for a private server.
pub struct PrivateCluster {
    pub programs: Programs,
    /// A process that serves a mount must not use it, or being killed could leave it waiting for itself.
    read_file: DataFileReader,
    pub control: ControlFile,
    libraries: Vec<String>,
    /// This holds the server's configuration and its socket.
    run_dir: PathBuf,
    pub log: PathBuf,
    _run_dir_parent: WorkDirectory,
}

/// A private server that takes connections. It is stopped when this is dropped.
pub struct PrivateServer {
    pub address: ServerAddress,
    process: ServerProcess,
}

impl PrivateCluster {
    /// Takes the source's own settings out of the cluster in `dir`, on which no server has started yet.
    pub fn adopt(dir: &Path, programs: Programs, read_file: DataFileReader, observer: &dyn Observer) -> Result<Self> {
        let control_bytes =
            read_file(control::PATH.as_ref()).map_err(|error| unreadable(&dir.join(control::PATH), error))?;
        let control =
            ControlFile::parse(control_bytes).ok_or_else(|| damaged("the backup's pg_control is malformed"))?;
        make_private(dir, programs.user).map_err(|error| unwritable(dir, error))?;
        let libraries = preloaded_libraries(dir, &programs, observer);
        // The signal file brings in the settings for recovery.
        replace_file(&dir.join(AUTO_CONF_PATH), &include_line(SIGNAL_PATH), programs.user)?;

        let run_dir_parent = WorkDirectory::create(SOCKET_PARENT.as_ref())?;
        let run_dir = run_dir_parent.path.join("run");
        fs::create_dir(&run_dir)
            .and_then(|()| make_private(&run_dir, programs.user))
            .map_err(|error| unwritable(&run_dir, error))?;
        replace_file(&run_dir.join(HBA_NAME), HBA, programs.user)?;
        replace_file(&run_dir.join(IDENT_NAME), "", programs.user)?;
        let log = run_dir_parent.path.join("log");
        Ok(Self { programs, read_file, control, libraries, run_dir, log, _run_dir_parent: run_dir_parent })
    }

    /// For a server that is only asked about its catalogs.
    pub fn preload_nothing(&mut self) {
        self.libraries.clear();
    }

    /// Starts a server on `data_dir`, which is the adopted directory or a mount of it, and waits until it takes queries.
    pub fn start(&self, data_dir: &Path, settings: &ServerSettings) -> Result<PrivateServer> {
        let settings =
            ServerSettings { capacity: settings.capacity.at_least(self.control.capacity), ..settings.clone() };
        let settings_path = self.run_dir.join(SETTINGS_NAME);
        let text = settings.file_text(&self.run_dir, self.programs.major_version, &self.libraries);
        replace_file(&settings_path, &text, self.programs.user)?;

        let mut command = self.programs.postgres();
        command.arg("-D").arg(data_dir).arg(format!("--config-file={}", settings_path.display()));
        // The restore's command for the end of recovery only tidies up, and needs a shell, which there may not be.
        command.args(["-c", "recovery_end_command="]);
        for setting in self.programs.extension_settings().iter().chain(&settings.overrides) {
            command.args(["-c", setting]);
        }
        let process = ServerProcess::spawn(command, &self.log)?;
        while !self.is_ready() {
            process.check_running()?;
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(PrivateServer { address: self.find_login(settings.port())?, process })
    }

    fn is_ready(&self) -> bool {
        let pid_file = (self.read_file)("postmaster.pid".as_ref()).unwrap_or_default();
        pid_file.split(|byte| *byte == b'\n').nth(STATUS_LINE).is_some_and(|status| status.starts_with(b"ready"))
    }

    fn find_login(&self, port: u16) -> Result<ServerAddress> {
        let read = |path: &str| (self.read_file)(path.as_ref()).map_err(|error| unreadable(path.as_ref(), error));
        let roles_path = superusers::roles_path(&read(superusers::SHARED_MAP_PATH)?);
        let roles = read(&roles_path.ok_or_else(|| damaged("the backup's pg_filenode.map is malformed"))?)?;

        let mut failure =
            server_failed("the cluster has no superuser that may log in", "restore it, and use postgres --single");
        for user in superusers::candidates(&roles, self.control.block_bytes) {
            for database in FIRST_DATABASES {
                let address =
                    ServerAddress { host: self.run_dir.clone(), port, user: user.clone(), database: database.into() };
                // Only a superuser may connect with the session's settings.
                match address.connect(database) {
                    Ok(_) => return Ok(address),
                    Err(refusal) => failure = refusal,
                }
            }
        }
        Err(failure)
    }
}

impl PrivateServer {
    pub fn connect(&self) -> Result<SuperuserSession> {
        self.address.connect(&self.address.database)
    }

    /// Undoes what had begun at that moment and had not committed, where recovery itself does not.
    ///
    /// `DROP DATABASE` marks its database as invalid before it removes a file, and a recovery that stopped in between has
    /// left the database whole. A prepared transaction holds its locks for ever, and nobody would come to end it.
    pub fn undo_unfinished(&self) -> Result<()> {
        let session = self.connect()?;
        session.execute("UPDATE pg_catalog.pg_database SET datconnlimit = -1 WHERE datconnlimit = -2")?;
        for database in session.texts(DATABASES_WITH_PREPARED, &[])? {
            self.address.connect(&database)?.execute_generated(ROLLBACKS, &[])?;
        }
        Ok(())
    }

    /// Gives a role that exists another password. The server gets only its hash, so no statistics can hold the password.
    pub fn set_password(&self, role: &str, password: &str) -> Result<()> {
        let hash = postgres_protocol::password::scram_sha_256(password.as_bytes());
        self.connect()?.execute_generated(SET_PASSWORD, &[&role, &hash]).map_err(|failure| {
            let cause = format!("the login's password cannot be set: {}", failure.message);
            server_failed(cause, "name a role that the database had at that moment, or create it in the SQL")
        })
    }

    /// Fails, with what the server last complained of, if it has ended.
    pub fn check_running(&self) -> Result<()> {
        self.process.check_running()
    }

    /// Stops the server so that it starts again without recovery.
    pub fn stop_cleanly(self) {
        self.process.stop_cleanly();
    }
}

/// Gives `dir` to the server's user alone, as PostgreSQL demands of a data directory.
pub fn make_private(dir: &Path, user: Option<ServerUser>) -> io::Result<()> {
    give(dir, user)?;
    fs::set_permissions(dir, Permissions::from_mode(0o700))
}

pub fn give(path: &Path, user: Option<ServerUser>) -> io::Result<()> {
    user.map_or(Ok(()), |user| lchown(path, Some(user.uid), Some(user.gid)))
}

/// Writes a new file for the server's user. A link in its place is never followed.
pub fn replace_file(path: &Path, text: &str, user: Option<ServerUser>) -> Result<()> {
    fs::remove_file(path).ok();
    let write = || {
        File::create_new(path)?.write_all(text.as_bytes())?;
        give(path, user)
    };
    write().map_err(|error| unwritable(path, error))
}

/// The libraries that the source preloaded, such as `timescaledb`, without which some tables cannot be read. Only this
/// installation's own are taken, since a path could name a file that came with the backup.
fn preloaded_libraries(dir: &Path, programs: &Programs, observer: &dyn Observer) -> Vec<String> {
    let output = programs.postgres().args(["-C", "shared_preload_libraries", "-D"]).arg(dir).output();
    let list = output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    let paths = list.split(',').map(|path| Path::new(path.trim().trim_matches('"')));
    let names = paths.filter_map(|path| Some(path.file_stem()?.to_str()?.to_owned()));
    let (installed, missing): (Vec<_>, Vec<_>) = names.partition(|name| programs.has_library(name));
    if !missing.is_empty() {
        let message =
            format!("starting without {}, which the source preloads and this PostgreSQL lacks", missing.join(", "));
        observer.warn(Warning::new("LibraryMissing", message));
    }
    installed
}
