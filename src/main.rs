//! The entry point of the `kova` binary.

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
