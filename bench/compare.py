"""This build beside another, in turns. DEVD_BASELINE and DEVD_BASELINE_PYTHON name the other."""

import os
from collections.abc import Callable, Iterable
from functools import partial

import harness
import local
import scale
import versus
import watch
from harness import Build
from report import Sample, Samples, compute_medians, print_table


def print_comparison(title: str, baseline: Iterable[Sample], current: Iterable[Sample]) -> None:
    old, new = compute_medians(baseline), compute_medians(current)
    rows = (
        [name, str(old[name]), str(new[name]), f"{new[name].value / (old[name].value or 1):.2f}"]
        for name in old
    )
    print_table([title, "Baseline", "This build", "Ratio"], *rows)
    print()


def print_results(build: Build) -> None:
    baseline = Build(os.environ["DEVD_BASELINE"], os.environ["DEVD_BASELINE_PYTHON"])
    harness.evict_from_page_cache(baseline.binary)
    masters = [baseline.start_master, build.start_master]
    print_comparison("versus", *versus.measure_masters(build, [(m, None) for m in masters]))
    benchmarks: dict[str, Callable[[Build], Samples]] = {
        "local": local.measure,
        **{
            f"{count:,} tasks": partial(scale.measure_cluster, count) for count in scale.TASK_COUNTS
        },
        "watch": watch.measure,
    }
    for title, measure in benchmarks.items():
        # The generators advance alternately, so a slow period of the machine affects both.
        # Two clusters of 10,000 tasks would exhaust the ephemeral ports, so those run in sequence.
        old = list(measure(baseline)) if title == "10,000 tasks" else measure(baseline)
        pairs = list(zip(old, measure(build), strict=True))
        print_comparison(title, *zip(*pairs, strict=True))
