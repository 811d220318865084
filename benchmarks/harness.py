"""What the benchmark commands share: options, private databases, tuning, isolation, and the table of results."""

import argparse
import atexit
import contextlib
import json
import os
import pkgutil
import subprocess
import sys
import tempfile
import traceback
import types
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import autofuse as af
from benchmarks import report
from benchmarks.cases import select
from benchmarks.suite import Case

ROOT = Path(__file__).parents[1]


def parser(description: str, cases: list[str] | None = None) -> argparse.ArgumentParser:
    """With default `cases`, the command also takes case names and the options for tuning them."""
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--json", type=Path, help="also write the results here, after every row")
    if cases:
        options.add_argument("cases", nargs="*", default=cases, help=f"cases or groups (default: {' '.join(cases)})")
        options.add_argument("--db", default=new_database(), help="tune into this database (default: a new one)")
        options.add_argument("--budget", type=float, help="seconds of tuning for each case; 0 skips tuning")
    return options


def new_database() -> str:
    folder = tempfile.TemporaryDirectory(prefix="autofuse-benchmark-")
    atexit.register(folder.cleanup)
    return os.path.join(folder.name, "autofuse.db")


def specs(case: Case) -> list[Any]:
    return [af.spec(spec.shape, spec.dtype, spec.order, spec.between) for spec in case.full_inputs]


def workload(case: Case) -> Any:
    """A new jitted function under the case's name, since several cases may share one function."""
    function = types.FunctionType(case.array.__code__, case.array.__globals__, case.name)
    function.__qualname__ = case.name
    return af.workload(*specs(case))(function)


def use_database(database: str) -> None:
    """Points the look-ups of functions that are jitted from now on at `database`."""
    os.environ["AUTOFUSE_DB"] = database


def databases(options: argparse.Namespace) -> dict[str, str]:
    """An empty database for the default schedules, and the tuned one unless there is none."""
    return {"default": new_database()} | (
        {"tuned": options.db} if options.budget != 0 or os.path.exists(options.db) else {}
    )


def compile_ahead(names: list[str], databases: list[str], target: str = "cuda") -> None:
    """Fills the binary cache on all cores with what each database gives for each case. Calls will report failures."""
    with ThreadPoolExecutor() as pool:
        for database in databases:
            use_database(database)
            for case in select(names):
                with contextlib.suppress(Exception):
                    pool.submit(workload(case).lookup(*specs(case), target=target).code.binary)


def tune(names: list[str], options: argparse.Namespace, target: str, file: str = "workloads.py") -> bool:
    """Runs `autofuse tune` as a user would, and says whether all went well."""
    if options.budget == 0:
        return True
    command = [sys.executable, "-m", "autofuse", "tune", f"benchmarks/{file}", "--db", options.db, "--target", target]
    command += ["--budget", str(options.budget)] if options.budget else []
    environment = os.environ | {"BENCHMARK_CASES": " ".join(names)}
    return subprocess.run(command, cwd=ROOT, env=environment, stdout=sys.stderr).returncode == 0


class Worker:
    """Another process to measure in. It is replaced after a failure, because a fault ruins a CUDA context."""

    def __init__(self, *modules: str) -> None:
        self._pool = ProcessPoolExecutor(1, get_context("spawn"))
        for module in modules:  # imported meanwhile
            self._pool.submit(exec, f"import {module}")

    def __call__(self, function: str, *arguments: Any) -> Any:
        """`function` is "module:name", so that only the worker pays for importing it."""
        try:
            return self._pool.submit(_call, function, *arguments).result()
        except Exception:
            self._pool.shutdown(wait=False)
            self._pool = ProcessPoolExecutor(1, get_context("spawn"))
            raise


class Table:
    """Prints Markdown a row at a time, and saves it for `report`.

    `columns` maps each heading to a key of the rows, or to a function of a row. The latter get geometric means.
    """

    def __init__(self, title: str, columns: dict[str, Any], path: Path | None, **facts: Any) -> None:
        self.rows: dict[str, dict[str, Any]] = {}
        self.failed: list[str] = []
        self._computed = {heading: column for heading, column in columns.items() if callable(column)}
        keys = {heading: heading if callable(column) else column for heading, column in columns.items()}
        layout = {"title": title, "columns": keys, "means": list(self._computed), "groups": {}, "rows": self.rows}
        self._results, self._path = facts | layout, path
        self._emit(report.heading(self._results))

    def measure(self, name: str, function: Callable[..., dict[str, Any]], *arguments: Any) -> None:
        """Adds the row that `function` returns. One that raises, or has a "problem", fails without ending the run."""
        try:
            row = function(*arguments)
        except Exception as error:
            traceback.print_exc()
            row = {"problem": repr(error)[:200]}
        for heading, column in self._computed.items():
            with contextlib.suppress(KeyError):
                row[heading] = column(row)
        self.rows[name] = row
        if row.get("problem"):
            self.failed.append(name)
        self._emit(report.row_line(self._results, name))

    def summarize(self, label: str, names: Iterable[str]) -> None:
        """Prints the geometric means over the named rows."""
        self._results["groups"][label] = list(names)
        self._emit(report.mean_line(self._results, label))

    def _emit(self, text: str) -> None:
        if text:
            print(text, flush=True)
        if self._path:
            self._path.write_text(json.dumps(self._results, indent=1) + "\n")


def ratio(numerator: str, denominator: str) -> Callable[[dict[str, Any]], float]:
    return lambda row: row[numerator] / row[denominator]


def _call(function: str, *arguments: Any) -> Any:
    return pkgutil.resolve_name(function)(*arguments)
