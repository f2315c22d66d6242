"""Runs the named benchmarks. Each prints a Markdown table."""

import os
import resource
import sys

import compare
import join
import limits
import local
import scale
import soak
import versus
import watch
from harness import Build

BENCHMARKS = {
    "versus": versus.print_results,
    "scale": scale.print_results,
    "watch": watch.print_results,
    "local": local.print_results,
    "join": join.print_results,
    "limits": limits.print_results,
    "soak": soak.print_results,
}

if __name__ == "__main__":
    fd_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (fd_limit, fd_limit))
    build = Build(os.environ["DEVD"], sys.executable)
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"\n## {name}\n", flush=True)
        {**BENCHMARKS, "compare": compare.print_results}[name](build)
