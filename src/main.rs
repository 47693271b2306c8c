fn main() -> std::process::ExitCode {
    roundsman::main()
}
