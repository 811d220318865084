"""Checks and times candidates on one device. It runs as a Ray actor, because a candidate can take its process down."""

from __future__ import annotations

import contextlib
import json
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from autofuse.ir.device import Device
from autofuse.ir.graph import Graph
from autofuse.ir.serialize import graph_from_json
from autofuse.runtime import cc, nvrtc
from autofuse.runtime.modules import load
from autofuse.store.records import Status
from autofuse.tuner.builder import Build, Job
from autofuse.tuner.cpu import CpuMachine
from autofuse.tuner.cuda import CudaMachine
from autofuse.tuner.machine import Machine, Stopwatch
from autofuse.tuner.problem import Problem, Values
from autofuse.tuner.rig import Rig
from autofuse.tuner.unfused import UnfusedEvaluator

HOPELESS = 3.0  # a first run this many times slower than the best is all the timing that a candidate gets...
LAUNCH_SLACK_US = 100  # ...unless a launch's overhead explains it...
HICCUP_US = 20_000  # ...or a stall of the host may, which a second run settles
SAMPLES = 5
ROUNDS = 9
LEAST_US = 1e-3


@dataclass(frozen=True)
class Measurement:
    status: Status
    time_us: float | None = None
    error: str | None = None


class _Rejected(Exception):
    def __init__(self, status: Status, error: str | None) -> None:
        self.measurement = Measurement(status, error=error)


class Runner:
    """An exception from `measure` or `playoff` means that the process can no longer be trusted."""

    def __init__(self, target: str, threads: int) -> None:
        self._machine: Machine = CudaMachine() if target == "cuda" else CpuMachine(threads)
        self._rigs: dict[int, Rig] = {}

    def describe(self) -> tuple[Device, str]:
        """The device, and the name of its compiler."""
        device = self._machine.device
        return device, nvrtc.identity() if device.is_gpu else cc.identity().split()[0]

    def expect(self, graphs: Sequence[str]) -> None:
        self._machine.expect([_graph(text) for text in graphs])

    def open(self, key: int, job: Job, values: tuple[Values, ...]) -> tuple[float, int] | None:
        """Prepares a problem. Returns the time of a plain copy and its bytes, or None if memory ran out."""
        try:
            rig = Rig(Problem("", _graph(job.graph), job.signature, values), self._machine)
            floor = max(rig.copy_us(), LEAST_US), rig.moved_bytes
            self._rigs[key] = rig
        except MemoryError:
            floor = None
        self._machine.release()
        return floor

    def ping(self, key: int) -> None:
        """Answers, if the process lives."""

    def close(self, key: int) -> None:
        self._rigs.pop(key, None)

    def measure(self, key: int, build: Build, best_us: float = math.inf) -> Measurement:
        """Checks a candidate, then times it, the more carefully the nearer it is to `best_us`."""
        try:
            with self._checked(self._rigs[key], build) as (once_us, rerun, make_stopwatch):
                hopeless_us = HOPELESS * best_us + LAUNCH_SLACK_US
                if hopeless_us < once_us < hopeless_us + HICCUP_US:
                    once_us = min(once_us, rerun())
                if once_us > hopeless_us:
                    return _timed([once_us])
                stopwatch = make_stopwatch()
                samples = [stopwatch()]
                while len(samples) < (SAMPLES if min(samples) < self._machine.noise * best_us else 2):
                    samples.append(stopwatch())
                return _timed(samples)
        except _Rejected as rejection:
            return rejection.measurement

    def playoff(self, key: int, builds: Sequence[Build]) -> list[Measurement]:
        """Checks the finalists once more and times them in turns, so that a drifting clock favours none."""
        results: dict[int, Measurement] = {}
        stopwatches: dict[int, Stopwatch] = {}
        with contextlib.ExitStack() as loaded:
            for number, build in enumerate(builds):
                try:
                    *_, make_stopwatch = loaded.enter_context(self._checked(self._rigs[key], build))
                    stopwatches[number] = make_stopwatch()
                except _Rejected as rejection:
                    results[number] = rejection.measurement
            samples: dict[int, list[float]] = {number: [] for number in stopwatches}
            order = np.random.default_rng(0)
            for _ in range(ROUNDS):
                for number in order.permutation(list(stopwatches)):
                    samples[number].append(stopwatches[number]())
            results |= {number: _timed(times) for number, times in samples.items()}
        return [results[number] for number in range(len(builds))]

    def unfused_us(self, key: int) -> float | None:
        """The time of the graph run one NumPy or CuPy operation at a time. None if that does not fit in memory."""
        rig = self._rigs[key]
        evaluator = UnfusedEvaluator(rig.problem.graph, rig.problem.signature, self._machine.xp)
        try:
            arguments = rig.arguments(np.float32)
            return min(self._machine.time_once(lambda: evaluator.run(arguments)) for _ in range(3))
        except MemoryError:
            return None

    @contextlib.contextmanager
    def _checked(self, rig: Rig, build: Build) -> Iterator[tuple[float, Callable[[], float], Callable[[], Stopwatch]]]:
        """Loads a candidate and runs it once. Yields that time, a way to take it again, and a maker of stopwatches."""
        assert build.program and build.binary
        machine, binding = self._machine, build.program.bind(rig.problem.signature)
        try:
            scratch = rig.scratch(binding)
        except MemoryError:
            raise _Rejected(Status.OUT_OF_MEMORY, f"it needs {binding.scratch_bytes:,} bytes of scratch") from None
        with contextlib.ExitStack() as loaded:
            try:
                module = load(build.program, build.binary)
                loaded.callback(module.unload)
                launch = rig.fresh_launch(module, binding, scratch)
                once_us = machine.time_once(launch)
            except (RuntimeError, OSError) as error:
                machine.time_once(lambda: None)  # raises if this was a fault, and not just a refused launch
                raise _Rejected(Status.LAUNCH_ERROR, str(error)) from None
            status, cause = rig.verdict(scratch)
            if status is not Status.OK:
                raise _Rejected(status, cause)
            yield once_us, lambda: machine.time_once(launch), lambda: rig.stopwatch(module, binding, scratch)


def _graph(text: str) -> Graph:
    return graph_from_json(json.loads(text))


def _timed(samples: Sequence[float]) -> Measurement:
    return Measurement(Status.OK, max(statistics.median_low(samples), LEAST_US))
