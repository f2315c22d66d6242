"""Assertions on the combined output of the ranks of one `check --join`."""


def assert_passed(results, task_count):
    """One report was printed, and no rank logged a warning."""
    stdout = "".join(result.stdout for result in results)
    stderr = "".join(result.stderr for result in results)
    assert stdout.count(f"ok: {task_count} task") == 1, stdout
    assert " WARN " not in stderr, stderr


def assert_excluded(results, host):
    """One report was printed, and it excludes only `host`."""
    stdout = "".join(result.stdout for result in results)
    excluded = [line.split("--exclude=")[1] for line in stdout.splitlines() if "--exclude=" in line]
    assert excluded == [host], stdout
