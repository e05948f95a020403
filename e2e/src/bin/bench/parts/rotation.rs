//! Commits lost when a credential changes under a running shipper.
//!
//! Each time the old credential stops working first, the server recycles what WAL it may, and only then does the
//! shipper's file change. One shipper runs through all of it, and the commits are counted in a restore.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tiptoe_e2e::certificates::Authority;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, replace};
use tiptoe_e2e::hop::{Hop, access_denied};
use tiptoe_e2e::minio::{Minio, TemporaryKeys};
use tiptoe_e2e::postgres::{PASSWORD, Server, hand_to_owner};
use tiptoe_e2e::shipper::Shipper;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::table::{Reference, Table};

/// This many are made before a rotation, as many while the shipper is refused, and as many afterwards.
const COMMITS_IN_EACH_STAGE: usize = 100;
const END_SESSIONS: &str = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'tiptoe'";

#[derive(Clone, Copy, Debug)]
enum Credential {
    S3Keys,
    Password,
    Certificate,
    EncryptionKey,
}

/// What one of the shipper's files must say from now on.
struct Replacement {
    file: PathBuf,
    text: String,
}

struct Site<'a> {
    server: Server,
    minio: Minio,
    hop: Hop,
    scratch: &'a Scratch,
}

pub fn run(scratch: &Scratch) -> Vec<Table> {
    let minio = Minio::start(None);
    let server = Server::create(18, &scratch.path("rotation"), &[]);
    let site = Site { server, hop: Hop::to(minio.port), minio, scratch };
    site.server.sql("CREATE TABLE commits (credential text)");
    let tiptoe = site.hand_out_first_credentials();
    let mut shipper = Shipper::start_logged_in(&tiptoe, &site.server, &[]);
    tiptoe.back_up(&site.server.dir, &[]);

    let columns = ["Commits", "Commits lost", "Seconds to catch up"];
    let mut table = Table::new("Rotating credentials under one running shipper", &columns, Reference::None);
    for credential in [Credential::S3Keys, Credential::Password, Credential::Certificate, Credential::EncryptionKey] {
        site.commit(credential);
        let replacement = site.revoke(credential, &tiptoe);
        site.commit(credential);
        shipper.wait_for("a refusal", |status| status["problem"].is_object());
        site.recycle_wal();

        replace(&replacement.file, &replacement.text);
        let replaced_at = Instant::now();
        shipper.catch_up(&site.server);
        let seconds = replaced_at.elapsed().as_secs_f64();
        site.commit(credential);
        shipper.catch_up(&site.server);
        shipper.wait_for("no problem", |status| status["problem"].is_null());

        let restored = tiptoe.restore_and_judge(18, &scratch.path(&format!("rotation-{credential:?}")));
        let [made, found] = [&site.server, &restored].map(|server| count_commits(server, credential));
        table.add(&format!("{credential:?}"), &[made, made - found, seconds]);
    }
    vec![table]
}

fn count_commits(server: &Server, credential: Credential) -> f64 {
    server.sql(&format!("SELECT count(*) FROM commits WHERE credential = '{credential:?}'")).parse().expect("a count")
}

impl Site<'_> {
    fn file_of(&self, credential: Credential) -> PathBuf {
        self.scratch.path(&format!("{credential:?}"))
    }

    fn commit(&self, credential: Credential) {
        self.server.sql(&format!("INSERT INTO commits VALUES ('{credential:?}');").repeat(COMMITS_IN_EACH_STAGE));
    }

    /// Has the server finish five segments, one a second, and each time recycle all that nothing holds.
    fn recycle_wal(&self) {
        for _ in 0..5 {
            self.server.sql("CREATE TABLE filler (); DROP TABLE filler; SELECT pg_switch_wal(); CHECKPOINT");
            std::thread::sleep(Duration::from_secs(1));
        }
    }

    /// Returns a command that reads every credential from a file.
    fn hand_out_first_credentials(&self) -> Tiptoe {
        replace(&self.file_of(Credential::S3Keys), &profile_of(&TemporaryKeys::from(&self.minio.endpoint)));
        replace(&self.file_of(Credential::Password), PASSWORD);
        replace(&self.file_of(Credential::Certificate), &self.certify_server("first-authority"));
        replace(&self.file_of(Credential::EncryptionKey), &"1".repeat(32));
        Tiptoe::on_s3(&self.hop.url, "backups")
            .login(&self.server)
            .without(&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD"])
            .env("AWS_SHARED_CREDENTIALS_FILE", self.file_of(Credential::S3Keys))
            .env("PGPASSWORD_FILE", self.file_of(Credential::Password))
            .env("PGSSLMODE", "verify-full")
            .env("PGSSLROOTCERT", self.file_of(Credential::Certificate))
            .env("TIPTOE_KEY_FILE", self.file_of(Credential::EncryptionKey))
    }

    /// Gives the server a certificate from a new authority, and returns the authority's own.
    fn certify_server(&self, authority_name: &str) -> String {
        let authority = Authority::new(&self.scratch.path(authority_name));
        let key = self.server.dir.join("server.key");
        authority.issue("db", &self.server.dir.join("server.crt"), &key);
        hand_to_owner(&key);
        self.server.sql("ALTER SYSTEM SET ssl = on; SELECT pg_reload_conf()");
        fs::read_to_string(authority.certificate).expect("the certificate was just made")
    }

    /// Makes the credential that the shipper has useless.
    fn revoke(&self, credential: Credential, tiptoe: &Tiptoe) -> Replacement {
        let text = match credential {
            Credential::S3Keys => {
                let keys = TemporaryKeys::from(&self.minio.endpoint);
                let profile = profile_of(&keys);
                self.hop.interfere(move |request| (!request.is_signed_by(&keys.id)).then(access_denied));
                profile
            }
            Credential::Password => {
                self.server.sql(&format!("ALTER ROLE tiptoe PASSWORD 'second'; {END_SESSIONS}"));
                "second".to_owned()
            }
            Credential::Certificate => {
                let authority = self.certify_server("second-authority");
                self.server.sql(END_SESSIONS);
                authority
            }
            Credential::EncryptionKey => {
                let (new_key, new_key_file) = ("2".repeat(32), self.scratch.path("new-key"));
                replace(&new_key_file, &new_key);
                tiptoe.command(&["key", "rotate", "--new-key-file"]).arg(&new_key_file).text();
                new_key
            }
        };
        Replacement { file: self.file_of(credential), text }
    }
}

fn profile_of(TemporaryKeys { id, secret, token }: &TemporaryKeys) -> String {
    format!("[default]\naws_access_key_id={id}\naws_secret_access_key={secret}\naws_session_token={token}\n")
}
