fn main() -> std::process::ExitCode {
    dropoff::cli::main()
}
