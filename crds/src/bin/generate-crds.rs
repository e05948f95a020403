//! Writes the CustomResourceDefinitions and their reference page. Run it from the top of the repository.

fn main() -> std::io::Result<()> {
    for (path, text) in tiptoe_crds::generated_files() {
        std::fs::write(path, text)?;
    }
    Ok(())
}
