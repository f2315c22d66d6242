//! Read access to procfs, sysfs, device nodes and the environment, under a configurable root.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fs, io};

use devd_core::{Env, Text};

pub(crate) struct Machine {
    root: PathBuf,
    pub(crate) env: Env,
}

impl Machine {
    pub(crate) fn new(root: PathBuf, env: Env) -> Self {
        Self { root, env }
    }

    /// Whether the root is the running system's root directory.
    pub(crate) fn is_live(&self) -> bool {
        self.root == Path::new("/")
    }

    pub(crate) fn resolve_path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    /// Returns the trimmed content of `path`, or `None` if it is missing, unreadable or empty.
    pub(crate) fn read_text(&self, path: &str) -> Option<String> {
        let bytes = fs::read(self.resolve_path(path)).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
    }

    pub(crate) fn read_number<T: FromStr>(&self, path: &str) -> Option<T> {
        self.read_text(path)?.parse().ok()
    }

    pub(crate) fn read_hex(&self, path: &str) -> Option<u32> {
        u32::from_str_radix(self.read_text(path)?.trim_start_matches("0x"), 16).ok()
    }

    /// Returns the last component of a symlink's target. The target need not exist.
    pub(crate) fn read_link_name(&self, path: &str) -> Option<Text> {
        Some(fs::read_link(self.resolve_path(path)).ok()?.file_name()?.to_string_lossy().into())
    }

    /// Iterates over the entries of a directory. A missing directory has none.
    pub(crate) fn read_directory(&self, path: &str) -> impl Iterator<Item = fs::DirEntry> + use<> {
        fs::read_dir(self.resolve_path(path)).into_iter().flatten().flatten()
    }

    /// Returns the sorted entry names of a directory.
    pub(crate) fn list_directory(&self, path: &str) -> Vec<String> {
        let entries = self.read_directory(path);
        let mut names: Vec<String> =
            entries.map(|entry| entry.file_name().to_string_lossy().into()).collect();
        names.sort_unstable();
        names
    }

    /// Returns N for each directory entry named `{prefix}N`, in ascending order.
    pub(crate) fn list_indices(&self, path: &str, prefix: &str) -> Vec<u32> {
        let parse_index =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok();
        let mut indices: Vec<u32> = self.read_directory(path).filter_map(parse_index).collect();
        indices.sort_unstable();
        indices
    }

    /// Checks read and write access to a device node, including the device cgroup. The node is
    /// not opened, because some drivers allow only one process to open it.
    pub(crate) fn check_access(&self, node: &str) -> io::Result<()> {
        use rustix::fs::Access;
        Ok(rustix::fs::access(self.resolve_path(node), Access::READ_OK | Access::WRITE_OK)?)
    }
}

/// Returns the value of the first `key: value` line, the format of `/proc/meminfo`.
pub(crate) fn find_field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim())
}

/// Returns the host name from `uname`.
pub fn get_host_name() -> Text {
    rustix::system::uname().nodename().to_string_lossy().into()
}
