fn main() -> std::process::ExitCode {
    tiptoe::cli::main()
}
