//! Builds the database that most parts of the benchmark share.

use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::Server;

use crate::measure::sync_file_system;

/// Starts PostgreSQL 18 with pgbench's tables, which compress well, and the table `documents`, which does not.
pub fn build_database(scratch: &Scratch, scale: u32) -> Server {
    eprintln!("building a database of scale {scale}");
    let server = Server::create(18, &scratch.path("data"), &[]);
    server.configure("max_wal_size = 4GB\nautovacuum = off\nshared_buffers = 128MB");
    server.restart();
    server.load_pgbench(scale);
    server.sql(&format!(
        "CREATE TABLE documents AS
             SELECT gen_random_uuid() AS id, jsonb_build_object('a', md5(random()::text), 'b', random(), 'c', gen_random_uuid())
             FROM generate_series(1, {scale} * 14000);
         VACUUM;"
    ));

    // pgBackRest connects by socket only.
    server.configure(&format!("fsync = on\nunix_socket_directories = '{}'", scratch.path("").display()));
    server.set_hba("local all postgres trust\nhost postgres tiptoe 127.0.0.1/32 scram-sha-256");
    server.restart();
    sync_file_system(&server.dir);
    server
}
