"""What `autofuse tune` shows: progress while it runs, then a table."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from fnmatch import fnmatchcase
from itertools import groupby

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from autofuse.commands.output import counted, note, print_json, print_table, printable
from autofuse.dashboard import figures
from autofuse.errors import AutofuseError
from autofuse.store.location import Location
from autofuse.store.store import Store
from autofuse.tuner.plan import Wanted
from autofuse.tuner.problem import Model, Outcome, Problem, Settings, State
from autofuse.tuner.session import Session, find_target

INTERRUPTED = 130
_HEADINGS = ("workload", "shape", "device", "default", "tuned", "gain", "GB/s", "of copy", "trials", "note")


class _Display:
    """On a terminal, a bar for each running search. Anywhere, a line for each one that ends."""

    def __init__(self) -> None:
        label, detail = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[detail]}"))
        columns = SpinnerColumn(), label, BarColumn(20), detail, TimeElapsedColumn()
        self.progress = Progress(
            *columns,
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        self._heading = self.progress.add_task("", total=None, detail="")
        self._bars: dict[tuple[int, str], TaskID] = {}
        self._ended = 0

    def announce(self, activity: str) -> None:
        self.progress.update(self._heading, description=printable(activity))

    def __call__(self, outcome: Outcome) -> None:
        key, label = (id(outcome.problem), outcome.device.name), _label(outcome.problem)
        if outcome.state is State.SEARCHING:
            if key not in self._bars:
                self._bars[key] = self.progress.add_task(label[:44], total=1, detail="")
            self.progress.update(self._bars[key], completed=outcome.progress, detail=_standing(outcome))
        else:
            if key in self._bars:
                self.progress.remove_task(self._bars.pop(key))
            self._ended += 1
            if outcome.state not in (State.SKIPPED, State.TIMED, State.FAILED):
                note(f"{label}: {_standing(outcome)} in {outcome.seconds:.1f} s")
        self.progress.update(self._heading, description=printable(outcome.device.name), detail=f"{self._ended} done")


def run_tune(
    problems: Sequence[Problem],
    settings: Settings,
    as_json: bool,
    failures: Sequence[tuple[str, str]] = (),
    models: Sequence[tuple[str, Callable[[], Model]]] = (),
    wanted: Wanted | None = None,
) -> int:
    """Each model comes with a function that finds its fusions. `failures` name what did not get this far."""
    display, failed, found = _Display(), list(failures), []
    try:
        with display.progress:
            for name, take_census in models:
                display.announce(f"finding the fusions of {name}")
                try:
                    with redirect_stdout(sys.stderr):  # a model may print, and standard output may be JSON
                        found.append(take_census())
                except AutofuseError as error:
                    failed.append((name, str(error)))
            display.announce("starting")
            outcomes = Session(settings, display).tune(problems, found, wanted)
    except KeyboardInterrupt:
        note("Interrupted. The finished trials are saved, and the same command resumes.")
        return INTERRUPTED
    if as_json:
        print_json([*map(_as_data, outcomes), *({"workload": name, "error": cause} for name, cause in failed)])
    elif outcomes:
        print_table(_HEADINGS, [_cells(outcome) for outcome in outcomes])
        _note_models(outcomes)
    failed += [(_label(outcome.problem), outcome.error) for outcome in outcomes if outcome.error]
    for outcome in outcomes:
        if outcome.faults:
            note(f"warning: {outcome.fault_report}")
    for name, cause in failed:
        note(f"error: {name}: {cause}")
    if any(outcome.state is State.SKIPPED for outcome in outcomes):
        note("To search on where a shape is already tuned, give a larger --budget or --trials, or --again.")
    return 1 if failed else 0


def run_missed(settings: Settings, as_json: bool, only: Sequence[str] = ()) -> int:
    """Tunes each recorded miss on the device model where it happened."""
    target, _ = find_target(settings)
    location = Location.resolve(settings.database)
    recorded = [] if location.absent else Store(location).missed()
    named = [miss for miss in recorded if not only or any(fnmatchcase(miss.name, pattern) for pattern in only)]
    misses = [(Problem.from_record(miss), miss.device.name) for miss in named if miss.device.target == target]
    if others := len(named) - len(misses):
        note(f"{counted(others, 'missed shape')} will be left for the other --target.")
    if not recorded:
        note("No missed shape is waiting. Calls record them under AUTOFUSE_RECORD_MISSES=1.")
    devices = {id(problem): device for problem, device in misses}
    problems = [problem for problem, _ in misses]
    return run_tune(problems, settings, as_json, wanted=lambda problem, device: devices[id(problem)] == device.name)


def _note_models(outcomes: Sequence[Outcome]) -> None:
    for (model, device), group in groupby(outcomes, lambda outcome: (outcome.model, outcome.device.name)):
        timed = [(each.calls, each.best_us, each.default_us or each.best_us) for each in group if each.best_us]
        if model is not None and timed:
            tuned = figures.microseconds(sum(calls * best_us for calls, best_us, _ in timed))
            default = figures.microseconds(sum(calls * default_us for calls, _, default_us in timed))
            fusions = counted(len(timed), "fusion")
            note(printable(f"{model} on {device}: {tuned} a step in {fusions}, against {default} by default"))


def _label(problem: Problem) -> str:
    return printable(f"{problem.name} {problem.shapes}")


def _standing(outcome: Outcome) -> str:
    if outcome.best_us is None:
        return "preparing"
    best, share = figures.microseconds(outcome.best_us), figures.percent(outcome.share_of_copy)
    return f"{best}, {share} of copy, {counted(outcome.trials, 'trial')}"


def _cells(outcome: Outcome) -> list[str]:
    return [
        outcome.problem.name + (f" ×{outcome.calls}" if outcome.calls > 1 else ""),
        outcome.problem.shapes,
        outcome.device.name,
        figures.microseconds(outcome.default_us),
        figures.microseconds(outcome.best_us),
        figures.ratio(outcome.default_us / outcome.best_us if outcome.default_us and outcome.best_us else None),
        figures.bandwidth(outcome.gigabytes_per_second),
        figures.percent(outcome.share_of_copy),
        str(outcome.trials),
        "" if outcome.state in (State.BUDGET, State.TRIALS) else outcome.state,
    ]


def _as_data(outcome: Outcome) -> dict[str, object]:
    return {
        "workload": outcome.problem.name,
        "model": outcome.model,
        "calls": outcome.calls,
        "shape": outcome.problem.shapes,
        "device": outcome.device.name,
        "state": outcome.state,
        "default_us": outcome.default_us,
        "time_us": outcome.best_us,
        "copy_us": outcome.copy_us,
        "gb_per_s": outcome.gigabytes_per_second,
        "copy_share": outcome.share_of_copy,
        "choices": outcome.choices,
        "trials": outcome.trials,
        "seconds": outcome.seconds,
        "setup_seconds": outcome.setup_s,
        "faults": [asdict(trial) for trial in outcome.faults],
        "error": outcome.error,
    }
