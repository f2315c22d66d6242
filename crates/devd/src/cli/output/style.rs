//! Terminal colors.

use std::fmt::Display;
use std::sync::LazyLock;

use anstyle::AnsiColor;

pub(super) static IS_COLOR_ENABLED: LazyLock<bool> = LazyLock::new(|| {
    anstream::AutoStream::choice(&std::io::stdout()) != anstream::ColorChoice::Never
});

#[derive(Clone, Copy)]
pub(super) enum Severity {
    Ok,
    Warning,
    Error,
}

impl Severity {
    /// Wraps `text` in this severity's ANSI color, if stdout supports color.
    pub(super) fn colorize(self, text: impl Display) -> String {
        let color = match self {
            Self::Ok => AnsiColor::Green,
            Self::Warning => AnsiColor::Yellow,
            Self::Error => AnsiColor::Red,
        };
        let style = if *IS_COLOR_ENABLED { color.on_default() } else { anstyle::Style::new() };
        format!("{style}{text}{style:#}")
    }
}
