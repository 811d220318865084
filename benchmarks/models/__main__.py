"""Runs models under the autofuse backend, untuned and tuned, beside default `torch.compile`. Needs a GPU.

    python -m benchmarks.models                     three models, for training and for inference
    python -m benchmarks.models gpt2_training --budget 20
    python -m benchmarks.models --together          compile everything at once: quicker, with slower first steps

Every contender compiles in a new process with empty caches, and a second new process restarts on those caches. Steps
are timed afterwards, one contender at a time.
"""

import argparse
import copy
import itertools
import json
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from autofuse.ir.serialize import graph_from_json
from autofuse.runtime.devices import detect_device
from autofuse.tuner import Problem, Settings, tune_model
from benchmarks.harness import Table, ratio
from benchmarks.models import TASKS, call

BACKENDS = ("inductor", "autofuse")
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
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder, self.started = options, folder, time.perf_counter()
        self.databases = {"default": str(folder / "empty.db"), "tuned": options.db or str(folder / "tuned.db")}
        self.rows: dict[str, dict[str, Any]] = {name: {} for name in options.tasks}
        self.processes = {(name, backend): Process() for backend in BACKENDS for name in options.tasks}
        self.censuses: dict[str, Any] = {}

    def stage(self, function: Any, jobs: Any, is_parallel: bool = False) -> None:
        """A job that fails marks its task, and the others go on."""

        def attempt(job: tuple[str, ...]) -> None:
            try:
                function(*job)
            except Exception as error:
                traceback.print_exc()
                self.rows[job[0]].setdefault("problem", f"{function.__name__}: {error!r}"[:200])
            print(f"{time.perf_counter() - self.started:5.1f} s: {function.__name__}", *job, file=sys.stderr)
            if self.options.json:
                self.options.json.write_text(json.dumps(copy.deepcopy(self.rows), indent=1) + "\n")

        with ThreadPoolExecutor(len(self.processes) if is_parallel else 1) as pool:
            pool.map(attempt, jobs)

    def compile(self, name: str, backend: str) -> None:
        arguments = name, backend, str(self.folder / f"{name}_{backend}"), self.databases["default"]
        self.rows[name][f"{backend}_cold_s"] = self.processes[name, backend]("first_step_s", *arguments)
        restarted = Process()
        self.rows[name][f"{backend}_warm_s"] = restarted("first_step_s", *arguments)
        if backend == "autofuse" and self.options.budget != 0:
            self.censuses[name] = restarted("census")
        restarted.end()

    def tune(self, name: str) -> None:
        started, (found, other_us) = time.perf_counter(), self.censuses[name]
        fusions = [(Problem(label, graph_from_json(graph), *rest), calls) for label, graph, *rest, calls in found]
        outcomes = tune_model(name, fusions, Settings(self.databases["tuned"], "cuda", self.options.budget), other_us)
        self.rows[name] |= {"fusions": len(outcomes), "tuning_s": time.perf_counter() - started}
        if errors := [outcome.error for outcome in outcomes if outcome.error]:
            raise RuntimeError(errors[0])

    def load(self, name: str, contender: str) -> None:
        self.processes[name, "autofuse"]("use_database", self.databases[contender])

    def measure(self, name: str, function: str, contender: str) -> None:
        figures = self.processes[name, "inductor" if contender == "inductor" else "autofuse"](function)
        self.rows[name] |= {f"{contender}_{key}": value for key, value in figures.items()}

    def check(self, name: str) -> None:
        self.rows[name] |= (errors := self.processes[name, "autofuse"]("errors"))
        if not errors["error"] <= ERROR_MARGIN * errors["eager_error"]:
            raise AssertionError(f"the results are too far from eager PyTorch's: {errors}")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=TASKS, help=", ".join(TASKS))
    parser.add_argument("--budget", type=float, help="seconds of tuning for each task; 0 skips tuning")
    parser.add_argument("--together", action="store_true", help="compile all contenders at the same time")
    parser.add_argument("--db", help="keep the tuning database here")
    parser.add_argument("--json", type=Path, help="write every figure here, the time of each kernel included")
    options = parser.parse_args()
    if unknown := set(options.tasks).difference(TASKS):
        parser.error(f"there is no task {unknown.pop()!r}")
    device, each = detect_device("cuda"), [(name,) for name in options.tasks]
    with tempfile.TemporaryDirectory(prefix="autofuse-models-", ignore_cleanup_errors=True) as folder:
        run = Run(options, Path(folder))
        run.stage(run.compile, run.processes, options.together)
        if options.budget != 0:
            run.stage(run.tune, each)
        run.stage(run.measure, itertools.product(options.tasks, ["time_steps"], ["default"]))
        run.stage(run.load, itertools.product(options.tasks, ["tuned"]), is_parallel=True)
        run.stage(run.measure, itertools.product(options.tasks, ["time_steps"], ["inductor", "tuned"]))
        run.stage(run.check, each)
        run.stage(run.measure, itertools.product(options.tasks, ["profile_kernels"], ["inductor", "tuned"]))
        run.stage(run.load, itertools.product(options.tasks, ["default"]), is_parallel=True)
        run.stage(run.measure, itertools.product(options.tasks, ["profile_kernels"], ["default"]))
    for columns in (STEPS, STARTS):
        table = Table("Task", columns, None, device=device.name, budget=options.budget, together=options.together)
        for name, row in run.rows.items():
            table.measure(name, row.copy)
        table.summarize("all", run.rows)
    return not table.failed


if __name__ == "__main__":
    sys.exit(not main())
