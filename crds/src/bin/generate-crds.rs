//! Writes the definitions and their reference page. Run it from the top of the repository.

fn main() -> std::io::Result<()> {
    tiptoe_crds::generated_files().iter().try_for_each(|(path, text)| std::fs::write(path, text))
}
