"""Checks and times candidates on one device. It runs as a Ray actor, because a candidate can take its process down."""

from __future__ import annotations

import contextlib
import json
import math
import random
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from autofuse.ir.device import Device
from autofuse.ir.graph import Graph
from autofuse.ir.serialize import graph_from_json
from autofuse.runtime import cc, nvrtc
from autofuse.runtime.modules import Module, load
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
SAMPLES, MEASURE_S = 5, 0.1  # a contender gets this many, if they take no longer
FEWEST_ROUNDS, ROUNDS, PLAYOFF_S = 3, 9, 0.5
LEAST_US = 1e-3


@dataclass(frozen=True)
class Measurement:
    status: Status
    time_us: float | None = None
    error: str | None = None


class Floor(NamedTuple):
    """A prepared problem: the time of a plain copy of the bytes that it must move, and what preparing it took."""

    copy_us: float
    moved_bytes: int
    setup_s: float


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

    def open(self, key: int, job: Job, values: tuple[Values, ...]) -> Floor | None:
        """Prepares a problem. Returns None if memory ran out."""
        start = time.monotonic()
        try:
            rig = Rig(Problem("", _graph(job.graph), job.signature, values), self._machine)
            copy_us = max(rig.copy_us(), LEAST_US)
            self._rigs[key] = rig
        except MemoryError:
            copy_us = None
        self._machine.release()
        return None if copy_us is None else Floor(copy_us, rig.moved_bytes, time.monotonic() - start)

    def ping(self, key: int) -> None:
        """Answers, if the process lives."""

    def close(self, key: int) -> None:
        self._rigs.pop(key, None)

    def measure(self, key: int, build: Build, best_us: float = math.inf) -> Measurement:
        """Checks a candidate, then times it, the more carefully the nearer it is to `best_us`."""
        try:
            with contextlib.closing(_Contestant(self._machine, self._rigs[key], build)) as contestant:
                hopeless_us, once_us = HOPELESS * best_us + LAUNCH_SLACK_US, contestant.check()
                if hopeless_us < once_us < hopeless_us + HICCUP_US:
                    once_us = min(once_us, contestant.time_once())
                if once_us > hopeless_us:
                    return _timed([once_us])
                samples, end = [contestant.sample(), contestant.sample()], time.monotonic() + MEASURE_S
                is_contender = min(samples) < self._machine.noise * best_us
                while is_contender and len(samples) < SAMPLES and time.monotonic() < end:
                    samples.append(contestant.sample())
                return _timed(samples)
        except _Rejected as rejection:
            return rejection.measurement

    def playoff(self, key: int, builds: Sequence[Build]) -> list[Measurement]:
        """Checks the finalists once more and times them in turns, so that a drifting clock favours none."""
        contestants = [_Contestant(self._machine, self._rigs[key], build) for build in builds]
        rejected: dict[_Contestant, Measurement] = {}
        with contextlib.ExitStack() as loaded:
            for contestant in contestants:
                try:
                    loaded.enter_context(contextlib.closing(contestant)).check()
                except _Rejected as rejection:
                    rejected[contestant] = rejection.measurement
            samples: dict[_Contestant, list[float]] = {each: [] for each in contestants if each not in rejected}
            order, end = random.Random(0), time.monotonic() + PLAYOFF_S
            for done in range(ROUNDS):
                if done >= FEWEST_ROUNDS and time.monotonic() > end:
                    break
                for contestant in order.sample(list(samples), len(samples)):
                    samples[contestant].append(contestant.sample())
        return [rejected.get(contestant) or _timed(samples[contestant]) for contestant in contestants]

    def unfused_us(self, key: int) -> float | None:
        """The time of the graph run one NumPy or CuPy operation at a time. None if that does not fit in memory."""
        rig = self._rigs[key]
        evaluator = UnfusedEvaluator(rig.problem.graph, rig.problem.signature, self._machine.xp)
        try:
            arguments = rig.arguments(np.float32)
            return min(self._machine.time_once(lambda: evaluator.run(arguments)) for _ in range(3))
        except MemoryError:
            return None


class _Contestant:
    """A candidate on a rig. `check` comes first, and `close` last."""

    def __init__(self, machine: Machine, rig: Rig, build: Build) -> None:
        assert build.program and build.binary
        self._machine, self._rig, self._program, self._binary = machine, rig, build.program, build.binary
        self._binding = build.program.bind(rig.problem.signature)
        self._module: Module | None = None
        self._stopwatch: Stopwatch | None = None

    def check(self) -> float:
        """Runs it once, and returns that time. Raises _Rejected unless the result is right."""
        try:
            self._scratch = self._rig.scratch(self._binding)
        except MemoryError:
            cause = f"it needs {self._binding.scratch_bytes:,} bytes of scratch memory"
            raise _Rejected(Status.OUT_OF_MEMORY, cause) from None
        try:
            self._module = load(self._program, self._binary)
            self._launch = self._rig.fresh_launch(self._module, self._binding, self._scratch)
            once_us = self.time_once()
        except (RuntimeError, OSError) as error:
            self._machine.time_once(lambda: None)  # raises if this was a fault, and not just a refused launch
            raise _Rejected(Status.LAUNCH_ERROR, str(error)) from None
        status, finding = self._rig.verdict(self._scratch)
        if status is not Status.OK:
            raise _Rejected(status, finding)
        return once_us

    def time_once(self) -> float:
        return self._machine.time_once(self._launch)

    def sample(self) -> float:
        assert self._module
        self._stopwatch = self._stopwatch or self._rig.stopwatch(self._module, self._binding, self._scratch)
        return self._stopwatch()

    def close(self) -> None:
        self._stopwatch = None  # a CUDA graph must not outlive its kernels
        if self._module:
            with contextlib.suppress(RuntimeError):  # after a fault, which is the error to report
                self._module.unload()


def _graph(text: str) -> Graph:
    return graph_from_json(json.loads(text))


def _timed(samples: Sequence[float]) -> Measurement:
    return Measurement(Status.OK, max(statistics.median_low(samples), LEAST_US))
