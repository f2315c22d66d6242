//! Command lines that devd suggests to the user.

use std::path::Path;

use devd_core::text::sanitize_text;

use crate::Server;

/// Formats the `devd list` command that uses `server` as its target.
pub(in crate::cli) fn format_list_command(server: &Server, tls_directory: Option<&Path>) -> String {
    let mut command = format!("devd list --target {}", quote_shell_argument(&server.target()));
    if let Some(directory) = tls_directory {
        command += &format!(" --tls {}", quote_shell_argument(&directory.to_string_lossy()));
    }
    command
}

fn quote_shell_argument(argument: &str) -> String {
    if argument.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:".contains(c)) {
        argument.to_owned()
    } else {
        format!("'{}'", sanitize_text(argument).replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shell_syntax_is_quoted() {
        assert_eq!(
            ["gpu01:2222", "[::1]:2222", "a'; $(id)"].map(quote_shell_argument),
            ["gpu01:2222", "'[::1]:2222'", r"'a'\''; $(id)'"]
        );
    }
}
