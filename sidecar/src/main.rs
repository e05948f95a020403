fn main() -> std::process::ExitCode {
    tiptoe::commands::main()
}
