"""Look-up time against the number of stored shapes: python -m benchmarks.lookup [--db EMPTY_DATABASE]

Every shape belongs to one workload and one device, the worst case for the nearest look-up. The time is the
database's part of a call that meets a new shape: connecting, the query and decoding. A warm call does none of it.
"""

import argparse
import random
import statistics
import tempfile
import time
from itertools import islice
from pathlib import Path

from autofuse.store.catalog import Catalog
from autofuse.store.lookup import finder
from autofuse.store.records import Best, Problem
from autofuse.store.store import Store
from benchmarks.records import distinct_shapes, problem, scaled_softmax

LOOK_UPS = 300
MOST_GROWTH = 1.5  # from the smallest database to the largest


def median_ms(address: str, wanted: list[Problem], exact: bool) -> float:
    times = []
    for each in wanted:
        start = time.perf_counter()
        match = next(finder(address).matches(each.graph.key, each.signature, each.device))
        times.append(time.perf_counter() - start)
        assert match.exact == exact
    return 1000 * statistics.median(times)


def run(address: str, sizes: list[int]) -> bool:
    rng, graph, store = random.Random(0), scaled_softmax(0.5), Store(address)
    problems = (problem("softmax", graph, *shape) for shape in distinct_shapes(rng))
    best = Best([["split", "t1", 1, 128]] * 20, "made up", {f"knob{i}": 4 for i in range(12)}, 10.0)
    absent, stored, measured = list(islice(problems, LOOK_UPS)), [], []
    print("| Stored shapes | Exact, ms | Nearest, ms |\n|---|---|---|")
    for size in sizes:
        added = list(islice(problems, size - len(stored)))
        store.offer_all([(each, best) for each in added])
        stored += added
        measured.append((median_ms(address, rng.choices(stored, k=LOOK_UPS), True), median_ms(address, absent, False)))
        print(f"| {size:,} | {measured[-1][0]:.2f} | {measured[-1][1]:.2f} |", flush=True)
    return all(last <= MOST_GROWTH * first for first, last in zip(measured[0], measured[-1], strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--db", help="an empty database to fill (default: a temporary SQLite file)")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000, 10_000, 100_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        address = options.db or str(Path(folder, "lookup.db"))
        if Catalog(address).devices():
            parser.error("--db must be empty: it is filled with made-up records")
        if not run(address, sorted(options.sizes)):
            raise SystemExit(f"Look-up time grew by more than {MOST_GROWTH} times.")


if __name__ == "__main__":
    main()
