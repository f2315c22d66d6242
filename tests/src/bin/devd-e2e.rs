//! The `devd` command under another name: Cargo gives tests only their own package's binaries.

fn main() -> std::process::ExitCode {
    devd::cli::run(std::env::args_os()).into()
}
