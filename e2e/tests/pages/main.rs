//! Every page of the benchmark's data, and of each kind of index, comes back from the page transform on every version.

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

const SCALE: u32 = 12;
const OTHER_INDEXES: &str = "
    CREATE INDEX ON documents USING gin (payload);
    CREATE INDEX ON documents USING gist (point(user_id, extract(epoch FROM created_at AT TIME ZONE 'UTC')));
    CREATE INDEX ON documents USING hash (id);
    CREATE INDEX ON posts USING spgist (title);
    CREATE INDEX ON metrics USING brin (measured_at, host_id) WITH (pages_per_range = 1);
    CREATE EXTENSION vector;
    CREATE TABLE embeddings AS
        SELECT n, (SELECT array_agg(random()) FROM generate_series(1, 96) WHERE n > 0)::vector(96) AS embedding
        FROM generate_series(1, 5000) AS n;
";
const VECTOR_INDEXES: &str = "
    CREATE INDEX ON embeddings USING ivfflat (embedding);
    CREATE INDEX ON embeddings USING hnsw (embedding vector_l2_ops)";
const THINNING: &str =
    "DELETE FROM documents WHERE random() < 0.1; DELETE FROM embeddings WHERE random() < 0.1; VACUUM";

fn check_every_page(major: u32) {
    let scratch = Scratch::default();
    let server = Server::create(major, &scratch.path("data"), &[]);
    server.load_realistic(SCALE);
    server.sql(OTHER_INDEXES);
    // The packaged pgvector for 14 builds its indexes with instructions that some CPUs lack, so there it has only a table.
    if major > 14 {
        server.sql(VECTOR_INDEXES);
    }
    server.sql(THINNING);
    server.stop();

    let plain = Tiptoe::new(scratch.path("plain")).back_up(&server.dir, &["--no-page-transform"]);
    for codec in ["lz4", "zstd"] {
        let tiptoe = Tiptoe::new(scratch.path(codec));
        let backup = tiptoe.back_up(&server.dir, &["--compression", codec]);
        assert!(backup["storedBytes"].as_f64().unwrap() < 0.9 * plain["storedBytes"].as_f64().unwrap(), "{backup}");
        let restored = scratch.path(&format!("{codec}-restored"));
        tiptoe.restore(&restored).text();
        assert_same_tree(&server.dir.join("base"), &restored.join("base"));
    }
    let restored = Server::on(major, &scratch.path("lz4-restored"));
    restored.start();
    restored.tool("pg_amcheck").args(["--install-missing", "--database=postgres"]).text();
}

#[test]
fn on_postgresql_14_to_18() {
    (14..=18).for_each(check_every_page);
}
