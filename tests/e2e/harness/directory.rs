//! Synthetic `/proc`, `/sys` and `/dev` trees, and other temporary files.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use serde_json::Value;

use super::{build_command, run_command};

pub(crate) struct TestDirectory(tempfile::TempDir);

impl std::fmt::Display for TestDirectory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.path().display().fmt(f)
    }
}

impl TestDirectory {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// Replaces a file atomically, so that a running server never reads a partial write.
    pub(crate) fn write_file(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path("staged"), content).unwrap();
        std::fs::rename(self.path("staged"), self.path(path)).unwrap();
        self
    }

    pub(crate) fn write_script(&self, path: &str, body: &str) -> &Self {
        // `cp` writes the file, because a concurrent fork of this process would inherit an open
        // descriptor and make `exec` fail with ETXTBSY.
        self.write_file("script", format!("#!/bin/sh\n{body}\n"));
        assert!(
            std::process::Command::new("cp")
                .args([self.path("script"), self.path(path)])
                .status()
                .unwrap()
                .success()
        );
        std::fs::set_permissions(self.path(path), PermissionsExt::from_mode(0o755)).unwrap();
        self
    }

    pub(crate) fn create_symlink(&self, path: &str, target: &str) -> &Self {
        symlink(target, self.path(path)).unwrap();
        self
    }

    /// Adds a PCI function. `ids` is the vendor ID, device ID and class. An empty `driver` leaves
    /// it unbound.
    pub(crate) fn add_pci_device(
        &self,
        address: &str,
        ids: (u32, u32, u32),
        driver: &str,
    ) -> &Self {
        let directory = format!("sys/bus/pci/devices/{address}");
        for (name, value) in [("vendor", ids.0), ("device", ids.1), ("class", ids.2)] {
            self.write_file(&format!("{directory}/{name}"), format!("{value:#06x}\n"));
        }
        if driver.is_empty() {
            self
        } else {
            self.create_symlink(&format!("{directory}/driver"), &format!("../../drivers/{driver}"))
        }
    }

    /// Runs `devd list` with this directory as `--root`, and returns the only task.
    #[track_caller]
    pub(crate) fn list_task(
        &self,
        flags: &str,
        env: &[(&str, &str)],
        expected_exit_code: i32,
    ) -> Value {
        run_command(
            build_command(&format!("list -o json --root {self} {flags}")).envs(env.iter().copied()),
        )
        .parse_json(expected_exit_code)["tasks"][0]
            .take()
    }
}
