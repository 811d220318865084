"""Which tuned cases were won by the order of their loops, and which by where a tensor is computed.

    python -m benchmarks.choices hard
    python -m benchmarks.choices --db suite.db --budget 0        on a database that benchmarks.gpu filled

Each winner is timed beside the schedules that differ from it in one choice, keep all its loops, and either run
them in another order or have other `compute_at` steps. (`cache` is `compute_at` for a tensor in memory.) For each kind
the table shows the choice that matters most: the one whose best other option is slowest.
"""

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from autofuse.errors import ScheduleError
from autofuse.ir.concretize import Concrete
from autofuse.ir.device import Device
from autofuse.ir.schedule import Schedule
from autofuse.runtime.devices import detect_device
from autofuse.space import Choices, propose
from autofuse.store.store import Store
from benchmarks import harness
from benchmarks.cases import select
from benchmarks.suite import Case
from benchmarks.suite.timing import argument_sets, busy_us

KINDS = ("reorder", "compute_at")


def loops(schedule: Schedule) -> list[Counter[Any]]:
    """Each kernel's loops, whatever their order and their names, and whether or not they are unrolled."""
    return [
        Counter(
            (frozenset(axis.name for axis in nest.origins[loop]), loop.extent, mode.replace("unrolled", "serial"))
            for loop, mode in nest.modes.items()
        )
        for nest in (kernel.nest for kernel in schedule.kernels)
    ]


def kind_of_change(first: Schedule, second: Schedule) -> str | None:
    a, b = (Counter((step.primitive, str(step)) for step in schedule.steps) for schedule in (first, second))
    changed = {primitive for primitive, _ in (a - b) + (b - a)} - {"unroll", "store_at"}
    if not changed or loops(first) != loops(second):
        return None
    if changed <= {"compute_at", "cache"}:
        return "compute_at"
    has_same_primitives = sorted(primitive for primitive, _ in a) == sorted(primitive for primitive, _ in b)
    return "reorder" if has_same_primitives and changed & {"reorder", "merge"} else None


def rivals_of(concrete: Concrete, device: Device, choices: Choices) -> dict[tuple[str, str], Schedule]:
    winner, rivals = propose(concrete, device, choices), {}
    for name, knob in winner.knobs.items():
        for option in set(knob.options) - {knob.value}:
            with suppress(ScheduleError):
                other = propose(concrete, device, {**choices, name: option}).schedule
                if kind := kind_of_change(winner.schedule, other):
                    rivals[kind, f"{name}={option}"] = other
    return rivals


def measure(case: Case, database: str) -> dict[str, Any]:
    function, device = harness.workload(case), detect_device("cuda")
    [problem] = function.workloads[0].problems("cuda")
    best = Store(database).best(problem.on(device))
    if best is None or best.choices is None:
        return {"problem": "not tuned"}

    def compiled(schedule: Schedule) -> Any:
        by_hand = function.schedule(*harness.specs(case), target="cuda")
        for primitive, arguments, kernel in schedule.steps:
            getattr(by_hand, primitive)(*arguments, kernel=kernel)
        return pool.submit(by_hand.compile)

    concrete = function.schedule(*harness.specs(case), target="cuda").concrete
    with ThreadPoolExecutor() as pool:
        tuned = compiled(propose(concrete, device, best.choices).schedule)
        rivals = {change: compiled(other) for change, other in rivals_of(concrete, device, best.choices).items()}
    sets = argument_sets(case)
    row: dict[str, Any] = {"tuned": busy_us(tuned.result(), sets)}
    times: dict[tuple[str, str], list[tuple[float, str]]] = {}
    for (kind, change), rival in rivals.items():
        with suppress(ScheduleError):
            times.setdefault((kind, change.partition("=")[0]), []).append((busy_us(rival.result(), sets), change))
    for (kind, _), others in times.items():
        if others and min(others)[0] > row.get(kind, 0):
            row[kind], row[f"{kind}_change"] = min(others)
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
