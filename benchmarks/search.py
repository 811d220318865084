"""The search beside random sampling at equal trials, and beside a search that is ten times as long.

The winners of a case are timed together at the end. Given the --db of an earlier run, the first search is not
repeated, and the rate of candidates covers every shape in it.
"""

import statistics
import sys
from dataclasses import replace
from typing import Any

from autofuse.runtime.devices import cpu_threads, detect_device
from autofuse.store.catalog import Catalog, Selection
from autofuse.store.records import Trial
from autofuse.store.store import Store
from autofuse.tuner import Problem, Settings, builder
from autofuse.tuner.history import History, counts
from autofuse.tuner.runner import Runner
from autofuse.tuner.session import Session
from autofuse.tuner.strategy import RandomStrategy
from benchmarks import harness
from benchmarks.cases import select

CASES = ["softmax_few_rows", "group_norm_silu", "softmax_columns"]


def main() -> bool:
    parser = harness.parser(__doc__, CASES)
    parser.add_argument("--longer", type=float, default=10, help="the long search's multiple; 0 leaves it out")
    parser.add_argument("--target", choices=["cuda", "cpu"])
    options = parser.parse_args()
    device = detect_device(options.target)
    problems = [harness.workload(case).workloads[0].problems(device.target)[0] for case in select(options.cases)]

    ours = Settings(options.db, device.target, options.budget)
    Session(ours).tune(problems)
    most = max(len(History.read(Store(ours.database), problem, device).programs) for problem in problems)
    # Random schedules can take very long to compile, so they get a budget too.
    blind = Settings(harness.new_database(), device.target, 2 * ours.seconds, most, stop_at_copy=False)
    Session(blind, strategy=RandomStrategy).tune(problems)
    long = replace(blind, database=harness.new_database(), budget=options.longer * ours.seconds, trials=None)
    if options.longer:
        Session(long).tune(problems)

    runner = Runner(device.target, cpu_threads())

    def compare(problem: Problem) -> dict[str, Any]:
        searched, sampled, longer = (
            History.read(Store(each.database), problem, device) for each in (ours, blind, long)
        )
        equal, job = min(len(searched.programs), len(sampled.programs)), builder.Job.of(problem, device)
        winners = {"search": searched.best, "early": _fastest(searched, equal), "random": _fastest(sampled, equal)}
        row: dict[str, Any] = {"trials": len(searched.programs), "equal_trials": equal}
        if options.longer:
            winners["long"], row["long_trials"] = longer.best, len(longer.programs)
        runner.open(0, job, problem.values)
        results = runner.playoff(0, [builder.build(job, {}, winner.steps) for winner in winners.values()])
        runner.close(0)
        return row | {name: result.time_us for name, result in zip(winners, results, strict=True)}

    columns = {
        "Trials": "trials",
        "Search µs": "search",
        "Equal trials": "equal_trials",
        "Random / search": harness.ratio("random", "early"),
        "Long trials": "long_trials",
        "Search / long": harness.ratio("search", "long"),
    }
    rates = _rates(Catalog(ours.database))
    facts = {"candidates a second": f"{statistics.median(rates):.0f} (the median of {len(rates)} searches)"}
    table = harness.Table("Case", columns, options.json, device=device.name, budget=ours.seconds, **facts)
    for problem in problems:
        table.measure(problem.name, compare, problem)
    table.summarize("all", [problem.name for problem in problems])
    return not table.failed


def _fastest(history: History, count: int) -> Trial:
    """Of the first `count` trials and the default."""
    trials = [trial for trial in history.trials if counts(trial)]
    early = trials[:count] + [trial for trial in trials if trial.phase == "default"]
    return min((trial for trial in early if trial.time_us), key=lambda trial: trial.time_us)


def _rates(catalog: Catalog) -> list[float]:
    """Distinct candidates that were compiled, checked and timed in a second of each shape's searches."""
    return [
        len({trial.digest for trial in catalog.trials(result.shape_id).values() if trial.time_us}) / seconds
        for result in catalog.results(Selection())
        if (seconds := sum(run.seconds for run in catalog.searches(result.shape_id)))
    ]


if __name__ == "__main__":
    sys.exit(not main())
