"""Runs models under the autofuse backend, untuned and tuned, beside default `torch.compile`. Needs a GPU.

    python -m benchmarks.models                     three models, for training and for inference
    python -m benchmarks.models gpt2_training --budget 20

The tasks run one after another. Both backends compile side by side, each in a new process with empty caches, and a
second new process restarts on those caches. autofuse's first process stays untuned, and its second is tuned. Then the
three take turns at steps.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from autofuse.ir.serialize import graph_from_json
from autofuse.runtime.devices import detect_device
from autofuse.tuner import Problem, Settings, tune_model
from benchmarks.harness import Table, ratio
from benchmarks.models import TASKS, call

ROUNDS = 9
ERROR_MARGIN = 1.5  # over eager PyTorch's own distance from float32

STEPS = {
    "torch.compile ms": "inductor_step_ms",
    "Untuned ms": "default_step_ms",
    "Tuned ms": "tuned_step_ms",
    "Step speed-up": ratio("inductor_step_ms", "tuned_step_ms"),
    "Other kernels: torch.compile µs": "inductor_other_us",
    "Untuned µs": "default_other_us",
    "Tuned µs": "tuned_other_us",
    "Their speed-up": ratio("inductor_other_us", "tuned_other_us"),
    "Peak memory / torch.compile's": ratio("tuned_peak_mb", "inductor_peak_mb"),
}
STARTS = {
    "First step: torch.compile s": "inductor_cold_s",
    "autofuse s": "autofuse_cold_s",
    "Speed-up": ratio("inductor_cold_s", "autofuse_cold_s"),
    "Restart: torch.compile s": "inductor_warm_s",
    "autofuse  s": "autofuse_warm_s",
    "Distinct fusions": "fusions",
    "Tuning s": "tuning_s",
}


class Process:
    """Runs the functions of `contender.py`. It starts with PyTorch and transformers imported, and no compiler."""

    def __init__(self) -> None:
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual check starts CUDA, which cannot be forked
        context = get_context("forkserver")
        context.set_forkserver_preload(["benchmarks.models.contender"])
        self._pool = ProcessPoolExecutor(1, context)

    def __call__(self, function: str, *arguments: Any) -> Any:
        return self._pool.submit(call, function, *arguments).result()

    def end(self) -> None:
        self._pool.shutdown(wait=False)


class Run:
    """One task. Its figures gather in `row`."""

    def __init__(self, name: str, options: argparse.Namespace, held: ExitStack) -> None:
        self.name, self.options, self.held = name, options, held
        self.folder = Path(held.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self.row: dict[str, Any] = {}

    def start(self, backend: str, how: str) -> Process:
        process = Process()
        self.held.callback(process.end)
        places = str(self.folder / backend), str(self.folder / "empty.db")
        self.row[f"{backend}_{how}_s"] = process("first_step_s", self.name, backend, *places)
        return process

    def start_twice(self, backend: str) -> tuple[Process, Process]:
        return self.start(backend, "cold"), self.start(backend, "warm")

    def tune(self, process: Process) -> None:
        """The search runs here, so that one Ray instance serves all tasks."""
        started, database = time.perf_counter(), self.options.db or str(self.folder / "tuned.db")
        found, other_us = process("census")
        fusions = [(Problem(label, graph_from_json(graph), *rest), calls) for label, graph, *rest, calls in found]
        outcomes = tune_model(self.name, fusions, Settings(database, "cuda", self.options.budget), other_us)
        self.row |= {"fusions": len(outcomes), "tuning_s": time.perf_counter() - started}
        if errors := [outcome.error for outcome in outcomes if outcome.error]:
            raise RuntimeError(errors[0])
        process("use_database", database)

    def measure(self) -> dict[str, Any]:
        with ThreadPoolExecutor() as pool:
            (inductor, _), (default, tuned) = pool.map(self.start_twice, ["inductor", "autofuse"])
        if self.options.budget != 0:
            self.tune(tuned)
        contenders = {"inductor": inductor, "default": default, "tuned": tuned}
        rounds = [{label: process("step_ms") for label, process in contenders.items()} for _ in range(ROUNDS)]
        for label, process in contenders.items():
            times = [times[label] for times in rounds]
            figures = {"step_ms": statistics.median(times), "rounds_ms": times, "peak_mb": process("peak_mb")}
            figures |= process("profile_kernels")  # last, because launches stay slower after a profile
            figures |= {} if process is inductor else self.checked(process("errors"))
            self.row |= {f"{label}_{key}": value for key, value in figures.items()}
        return self.row

    def checked(self, errors: dict[str, float]) -> dict[str, float]:
        if not errors["error"] <= ERROR_MARGIN * errors["eager_error"]:
            self.row["problem"] = f"the results are too far from eager PyTorch's: {errors}"
        return errors


def measure(name: str, options: argparse.Namespace) -> dict[str, Any]:
    with ExitStack() as held:
        return Run(name, options, held).measure()


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=TASKS, help=", ".join(TASKS))
    parser.add_argument("--budget", type=float, help="seconds of tuning for each task; 0 skips tuning")
    parser.add_argument("--db", help="keep the tuning database here")
    parser.add_argument("--json", type=Path, help="write every figure here, the time of each kernel included")
    options = parser.parse_args()
    if unknown := set(options.tasks).difference(TASKS):
        parser.error(f"there is no task {unknown.pop()!r}")
    facts = {"device": detect_device("cuda").name, "budget": options.budget}
    steps = Table("Task", STEPS, options.json, **facts)
    for name in options.tasks:
        steps.measure(name, measure, name, options)
    steps.summarize("all", options.tasks)
    starts = Table("Task", STARTS, None, **facts)
    for name, row in steps.rows.items():
        starts.measure(name, row.copy)
    starts.summarize("all", options.tasks)
    return not steps.failed


if __name__ == "__main__":
    sys.exit(not main())
