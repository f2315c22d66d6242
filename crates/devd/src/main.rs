//! The `devd` command.

fn main() -> std::process::ExitCode {
    devd::cli::run(std::env::args_os()).into()
}
