"""Page loads in Chromium with 1,000 workloads and 1,000,000 trials: python -m benchmarks.pages [--db DATABASE]

A load lasts until the whole page is painted. "First" is with an empty browser cache; "again" is the median of five.
"""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Page

from autofuse.ir.concretize import concretize
from autofuse.ir.device import H100
from autofuse.space import propose
from autofuse.store.catalog import Catalog, compiler_version
from autofuse.store.records import Best, Status, Trial
from autofuse.store.store import Store
from benchmarks.browser import chromium, serving
from benchmarks.records import problem, scaled_softmax

WORKLOADS = 1000
TRIALS_EACH = 1000
MOST_MS = 1000
PAGES = {
    "Overview": "/",
    "Overview, filtered and sorted": "/?q=softmax_5&sort=gain",
    "Workload": "/workloads/500",
    "Search": "/shapes/500/search",
    "Schedule": "/shapes/500/schedule",
    "Schedule, compared": "/shapes/500/schedule?against=default",
    "Model": "/models/1",
}


def fill(address: str) -> None:
    rng, store, version = random.Random(0), Store(address), compiler_version()
    problems = [problem(f"softmax_{n}", scaled_softmax(2.0 + n), 4096, 1024) for n in range(WORKLOADS)]
    concrete = concretize(problems[0].graph, problems[0].signature)
    default = propose(concrete, H100)
    steps = default.schedule.to_json()
    drawn = ({name: rng.choice(knob.options) for name, knob in default.knobs.items()} for _ in range(TRIALS_EACH))
    trials = [Trial(choices, Status.OK, rng.uniform(12, 60), "sample", steps) for choices in drawn]
    for each in problems:
        store.add_trials(store.begin_search(each, version), trials, 10.0, "budget")
        store.offer(each, Best(steps, version, trials[0].choices, rng.uniform(11, 20), 20, 11, concrete.moved_bytes))
    store.save_model("network", H100, [(each, 12) for each in problems[:100]])


def load_ms(page: Page, url: str) -> float:
    start = time.perf_counter()
    response = page.goto(url)
    assert response is not None and response.ok, url
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--db", help="filled if it is empty, and kept for the next run (default: a temporary file)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        address = options.db or str(Path(folder, "pages.db"))
        if not Catalog(address).devices():
            fill(address)
        slow = []
        with serving(address) as site, chromium() as browser:
            print("| Page | First, ms | Again, ms |\n|---|---|---|")
            for name, path in PAGES.items():
                with browser.new_page() as page:
                    first, *again = (load_ms(page, site + path) for _ in range(6))
                print(f"| {name} | {first:.0f} | {statistics.median(again):.0f} |", flush=True)
                slow += [name] * (max(first, statistics.median(again)) > MOST_MS)
    if slow:
        raise SystemExit(f"Over {MOST_MS} ms: {', '.join(slow)}")


if __name__ == "__main__":
    main()
