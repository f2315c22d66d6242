"""The `devd` command."""

import signal
import sys

from ._devd import run_command


def main() -> int:
    # Python's own handler would only run after the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(sys.argv)


if __name__ == "__main__":
    sys.exit(main())
