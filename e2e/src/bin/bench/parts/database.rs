//! Builds the database that most parts of the benchmark share.

use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::Server;

use crate::measure::sync_file_system;
use crate::options::DataSet;

/// Starts PostgreSQL 18 with that data. Each set has pgbench's tables, and a table `documents`.
pub fn build_database(scratch: &Scratch, data: DataSet, scale: u32) -> Server {
    eprintln!("building a database of scale {scale}");
    let server = Server::create(18, &scratch.path("data"), &[]);
    server.configure("max_wal_size = 4GB\nautovacuum = off\nshared_buffers = 128MB\nmaintenance_work_mem = 512MB");
    server.restart();
    match data {
        DataSet::Realistic => server.load_realistic(scale),
        DataSet::Pgbench => load_pgbench_and_documents(&server, scale),
    }

    // pgBackRest connects by socket only.
    server.configure(&format!("fsync = on\nunix_socket_directories = '{}'", scratch.path("").display()));
    server.set_hba("local all postgres trust\nhost postgres tiptoe 127.0.0.1/32 scram-sha-256");
    server.restart();
    sync_file_system(&server.dir);
    server
}

fn load_pgbench_and_documents(server: &Server, scale: u32) {
    server.load_pgbench(scale);
    server.sql(&format!(
        "CREATE TABLE documents AS
             SELECT gen_random_uuid() AS id, jsonb_build_object('a', md5(random()::text), 'b', random(), 'c', gen_random_uuid())
             FROM generate_series(1, {scale} * 14000);
         VACUUM;"
    ));
}
