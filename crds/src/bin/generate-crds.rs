//! Writes the definitions as YAML into the directory named by the one argument.

use std::io;
use std::path::PathBuf;

fn main() -> io::Result<()> {
    let dir = std::env::args_os().nth(1).map(PathBuf::from).ok_or_else(|| io::Error::other("name a directory"))?;
    tiptoe_crds::definitions().iter().try_for_each(|(name, yaml)| std::fs::write(dir.join(name), yaml))
}
