"""Measurements, and their Markdown tables."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal


@dataclass(frozen=True)
class Sample:
    """One measurement. Samples with the same name are summarized by their median."""

    name: str
    value: float
    unit: Literal["s", "MB", "cores"] = "s"

    def __str__(self) -> str:
        if self.unit == "MB":
            return f"{format_number(self.value)} MB"
        return f"{self.value:.2%}" if self.unit == "cores" else format_duration(self.value)


Samples = Iterator[Sample]


def compute_medians(samples: Iterable[Sample]) -> dict[str, Sample]:
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[sample.name].append(sample)
    return {
        name: replace(group[0], value=median(sample.value for sample in group))
        for name, group in groups.items()
    }


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 10 else f"{value:.2g}"


def format_duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-4 else (1e6, "µs")
    return f"{format_number(seconds * scale)} {unit}"


def print_table(header: Sequence[str], *rows: Sequence[str]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |", flush=True)


def print_samples(samples: Iterable[Sample]) -> None:
    rows = ([name, str(sample)] for name, sample in compute_medians(samples).items())
    print_table(["Measure", "Result"], *rows)
