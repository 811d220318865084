"""Which tuned cases were won by the order of their loops, and which by where a tensor is computed.

    python -m benchmarks.choices hard
    python -m benchmarks.choices --db suite.db --budget 0        on a database that benchmarks.gpu filled

Each winner is timed beside the schedules that differ from it in one choice, keep all its splits, and have other
`reorder` or other `compute_at` steps. (`cache` is `compute_at` for a tensor in memory.) The fastest of those is shown.
"""

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from autofuse.errors import ScheduleError
from autofuse.ir.schedule import Schedule
from autofuse.runtime.devices import detect_device
from autofuse.space import propose
from autofuse.store.store import Store
from benchmarks import harness
from benchmarks.cases import select
from benchmarks.suite import Case
from benchmarks.suite.timing import argument_sets, busy_us

KINDS = {"reorder": {"reorder"}, "compute_at": {"compute_at", "cache"}}
INCIDENTAL = {"unroll", "store_at"}


def kind_of_change(first: Schedule, second: Schedule) -> str | None:
    a, b = (Counter((step.primitive, str(step)) for step in schedule.steps) for schedule in (first, second))
    changed = {primitive for primitive, _ in (a - b) + (b - a)} - INCIDENTAL
    return next((kind for kind, primitives in KINDS.items() if changed and changed <= primitives), None)


def measure(case: Case, database: str) -> dict[str, Any]:
    function, device = harness.workload(case), detect_device("cuda")
    [problem] = function.workloads[0].problems("cuda")
    choices = Store(database).best(problem.on(device)).choices

    def compiled(schedule: Schedule) -> Any:
        by_hand = function.schedule(*harness.specs(case), target="cuda")
        for primitive, arguments, kernel in schedule.steps:
            getattr(by_hand, primitive)(*arguments, kernel=kernel)
        return pool.submit(by_hand.compile)

    concrete = function.schedule(*harness.specs(case), target="cuda").concrete
    winner, rivals = propose(concrete, device, choices), {}
    with ThreadPoolExecutor() as pool:
        for name, knob in winner.knobs.items():
            for option in knob.options:
                with suppress(ScheduleError):
                    other = propose(concrete, device, choices | {name: option}).schedule
                    if kind := kind_of_change(winner.schedule, other):
                        rivals[kind, f"{name}={option}"] = compiled(other)
        tuned = compiled(winner.schedule)
    sets = argument_sets(case)
    row = {"tuned": busy_us(tuned.result(), sets)}
    for (kind, change), rival in rivals.items():
        with suppress(ScheduleError):
            if (us := busy_us(rival.result(), sets)) < row.get(kind, float("inf")):
                row |= {kind: us, f"{kind}_change": change}
    return row


def main() -> bool:
    options = harness.parser(__doc__, ["suite"]).parse_args()
    cases = select(options.cases)
    is_tuned = harness.tune([case.name for case in cases], options, "cuda")
    columns: dict[str, Any] = {"Tuned µs": "tuned"}
    for kind in KINDS:
        columns |= {f"Other `{kind}`": f"{kind}_change", f"Its time / tuned ({kind})": harness.ratio(kind, "tuned")}
    table = harness.Table("Case", columns, options.json, device=detect_device("cuda").name)
    for case in cases:
        table.measure(case.name, measure, case, options.db)
    return is_tuned and not table.failed


if __name__ == "__main__":
    sys.exit(not main())
