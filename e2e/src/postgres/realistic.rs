//! Loads a test server with data that looks like a real database's. `e2e/lab/install realistic` provides its sources.

use super::server::Server;
use crate::command::Run;
use crate::setting;

/// pgbench's padding flatters every codec, so its tables get this small a part of the scale: under a tenth of the bytes.
const PGBENCH_SCALE_DIVISOR: u32 = 12;

impl Server {
    /// Creates the tables of `realistic.sql` and pgbench's, which take about 15 MB for each unit of `scale`.
    pub fn load_realistic(&self, scale: u32) {
        let tools = setting("TIPTOE_TOOLS");
        let mut psql = self.psql();
        psql.arg(format!("--set=scale={scale}"));
        psql.arg(format!("--set=tpchgen={}", tools.join("tpchgen/bin/tpchgen-cli").display()));
        psql.arg(format!("--set=dictionary={}", tools.join("dictionary/usr/share/dictd/gcide.dict.dz").display()));
        psql.with_input(include_str!("realistic.sql")).ok();
        self.load_pgbench((scale / PGBENCH_SCALE_DIVISOR).max(1));
    }
}
