"""Times the Python package in the interpreter that runs this, and prints the seconds as JSON."""

import json
import sys
from collections.abc import Iterator

import devd
from harness import CACHE_EXPIRY_SECONDS, measure_median, measure_seconds


def measure_session(cluster_file: str) -> Iterator[tuple[str, float]]:
    with devd.Session(cluster=cluster_file) as session:
        yield "Python `list_devices()`, first", measure_seconds(session.list_devices)
        for name in ["list_devices", "check", "place"]:
            seconds = measure_median(getattr(session, name), 3, CACHE_EXPIRY_SECONDS)
            yield f"Python `{name}()`, later", seconds


def measure_selectors(listing_file: str, *selectors: str) -> Iterator[tuple[str, float]]:
    listing = devd.Session(inventory=listing_file).listing()
    for selector in selectors:
        yield selector, measure_median(devd.Session(inventory=listing, where=selector).listing)


if __name__ == "__main__":
    mode, *arguments = sys.argv[1:]
    results = measure_session(*arguments) if mode == "session" else measure_selectors(*arguments)
    print(json.dumps(dict(results)))
