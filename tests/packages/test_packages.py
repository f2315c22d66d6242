"""Each package runs outside the checkout. The wheel and the image have separate suites."""

import os
import shutil

import pytest
from harness import ROOT, run_command


def assert_binary_runs(binary, cwd):
    assert "2 tasks" in run_command(binary, "local", "worker=2", "--once", cwd=cwd).stdout


def test_deb_contains_binary_unit_completions_and_man_pages(tmp_path):
    run_command(
        ROOT / "deploy/deb/build", tmp_path, env={**os.environ, "DPKG_DEB_COMPRESSOR_TYPE": "none"}
    )
    [deb] = tmp_path.glob("devd_*.deb")
    run_command("dpkg-deb", "--extract", deb, tmp_path)
    assert_binary_runs(tmp_path / "usr/bin/devd", tmp_path)
    for file in [
        "lib/systemd/system/devd.service",
        "etc/devd/devd.env",
        "usr/share/man/man1/devd-check.1.gz",
    ]:
        assert (tmp_path / file).stat().st_size > 0
    run_command("bash", "-n", tmp_path / "usr/share/bash-completion/completions/devd")


@pytest.mark.parametrize(
    "source",
    [["--path", ROOT / "crates/devd"], ["--git", ROOT.as_uri(), "devd"]],
    ids=["path", "git"],
)
def test_cargo_install_produces_working_binary(tmp_path, source):
    # A debug build that reuses the compiled dependencies. devd's own crates are not copied, since
    # cargo would treat them as up to date regardless of the source.
    target_directory = tmp_path / "target"
    if (debug_directory := ROOT / "target/debug").exists():
        ignored_files = shutil.ignore_patterns("*devd*", "e2e*", "examples", "incremental")
        shutil.copytree(debug_directory, target_directory / "debug", ignore=ignored_files)
    flags = ["--locked", "--debug", "--target-dir", target_directory, "--root", tmp_path]
    assert (
        "Compiling devd-core"
        in run_command("cargo", "install", *flags, *source, cwd=tmp_path).stderr
    )
    shutil.rmtree(target_directory)
    assert_binary_runs(tmp_path / "bin/devd", tmp_path)
