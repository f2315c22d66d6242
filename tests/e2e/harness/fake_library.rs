//! The fake driver library, at the path that Cargo reports for it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use super::run_command;

/// Builds `libfake_nvml.so` once for each test process. Cargo gives tests no path to a
/// dependency's shared object, and the layout of its build directory is unstable.
pub(crate) fn get_fake_nvml_path() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        let arguments = ["build", "--frozen", "--package=fake-nvml", "--message-format=json"];
        let output = run_command(Command::new(env!("CARGO")).args(arguments));
        serde_json::Deserializer::from_str(&output.assert_exit_code(0).stdout)
            .into_iter::<Value>()
            .map(Result::unwrap)
            .filter(|message| message["target"]["name"] == "fake_nvml")
            .flat_map(|message| message["filenames"].as_array().cloned().unwrap_or_default())
            .map(|filename| PathBuf::from(filename.as_str().unwrap()))
            .find(|path| path.extension().is_some_and(|extension| extension == "so"))
            .unwrap()
    });
    &PATH
}
