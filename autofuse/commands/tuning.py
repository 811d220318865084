"""`tune` and `bench`: from files and names to the work that the tuner is given."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from autofuse.api.loading import WorkloadError, load_workloads
from autofuse.api.workloads import Workload
from autofuse.commands.records import chosen
from autofuse.commands.retiming import run_bench
from autofuse.commands.searching import run_missed, run_tune
from autofuse.errors import AutofuseError
from autofuse.store.catalog import Catalog, Selection
from autofuse.store.errors import MissingRecordError
from autofuse.store.records import Best
from autofuse.store.replay import replay
from autofuse.tuner.problem import Model, Problem, Settings
from autofuse.tuner.session import find_target


@dataclass
class _Work:
    """What the files declare, as far as --only selects it."""

    only: Sequence[str]
    target: str
    names: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    models: list[tuple[str, Callable[[], Model]]] = field(default_factory=list)
    failures: list[tuple[str, str]] = field(default_factory=list)

    def add_file(self, file: Path) -> None:
        """Traces at once, because the next file may replace the modules that this one imported."""
        for workload in load_workloads(file):
            self.names.append(workload.name)
            if self.only and not any(fnmatchcase(workload.name, pattern) for pattern in self.only):
                continue
            if not isinstance(workload, Workload):
                self.models.append((workload.name, partial(workload.census, self.target)))
                continue
            try:
                self.problems += workload.problems(self.target)
            except AutofuseError as error:
                self.failures.append((workload.name, str(error)))


def tune(files: Sequence[Path], only: Sequence[str], settings: Settings, as_json: bool) -> int:
    """Tunes what the files declare, or with no file the recorded misses. Returns the exit status."""
    if not files:
        return run_missed(settings, as_json, only)
    for file in files:
        if not file.is_file():
            raise WorkloadError(f"There is no workload file {file}{': it is a folder' if file.is_dir() else ''}.")
    work = _Work(only, find_target(settings)[0])
    with redirect_stdout(sys.stderr):  # the user's functions may print, and standard output may be JSON
        for file in dict.fromkeys(files):
            try:
                work.add_file(file)
            except AutofuseError as error:
                if len(files) == 1:
                    raise
                work.failures.append((str(file), str(error)))
    for pattern in only:
        if work.names and not any(fnmatchcase(name, pattern) for name in work.names):
            raise WorkloadError(f"No workload matches {pattern!r}. There are: {', '.join(dict.fromkeys(work.names))}.")
    return run_tune(work.problems, settings, as_json, list(dict.fromkeys(work.failures)), work.models)


def bench(selection: Selection, trial: int | None, settings: Settings, tolerance: float, as_json: bool) -> int:
    """Times the selected schedules, or one trial, again. Returns the exit status."""
    catalog = Catalog(settings.database)
    if trial is None:
        chosen(catalog, selection)
        stored = catalog.schedules(selection)
    else:
        shape_id, record = catalog.trial(trial)
        problem = catalog.problem(shape_id)
        steps = replay(problem, record).schedule.to_json()
        stored = {shape_id: (problem, Best(steps, "", record.choices, record.time_us))}
    if not stored:
        raise MissingRecordError(
            f"{catalog.location} has no schedule to time for these shapes. Run: autofuse tune workload.py"
        )
    return run_bench(stored, settings, tolerance, as_json)
