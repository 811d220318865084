"""The driver's side of one device: its actor, which is replaced after a fault, and the workers that compile for it."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import math
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from autofuse.ir.device import Device
from autofuse.runtime.devices import cpu_threads
from autofuse.store.records import Status
from autofuse.tuner.builder import Job, wake
from autofuse.tuner.cluster import Node, live_nodes
from autofuse.tuner.problem import Problem, TuningError, Values
from autofuse.tuner.runner import Floor, Measurement, Runner
from autofuse.tuner.sharing import Cores, SharedClock

START_TIMEOUT_S = 120
STRAGGLER_S = 15  # once one device has started, the others get this long: a GPU may belong to another job
OPEN_TIMEOUT_S = 1800
OVERDUE_SHARE = 0.1  # of a call's time limit
LINGER_S = 5  # for a compilation that is no longer wanted
MOST_UNDER_WAY = 48  # candidates for one device: more would only wait for it, and be chosen on older results
QUEUED_SHARE = 1.1  # of a cluster's CPUs, so that a worker need not wait for the driver between candidates
MEMORY_ADVICE = (
    "Tuning needs about three copies of the arguments and, for the reference, about 64 bytes for each element of the "
    "largest tensor.\nFree the device, or tune a smaller size: calls use the nearest tuned shape."
)


class Fault(Exception):
    """A call ended without an answer."""

    def __init__(self, status: Status, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class StationLost(TuningError):
    """The device's node is gone, or no actor starts there."""


class OutOfMemory(TuningError):
    pass


@dataclass(frozen=True)
class Lease:
    """A problem that is prepared on a device."""

    key: int
    job: Job
    values: tuple[Values, ...]


class Station:
    """Calls reach the actor one at a time, so timings never overlap, and a crash or a hang has one suspect."""

    device: Device
    toolchain: str

    def __init__(self, ray: Any, node: Node, target: str, threads: int, cores: Cores, runner: type[Runner]) -> None:
        self.node, self.cores, self.clock = node, cores, SharedClock()
        self.capacity = min(2 * cores.count, MOST_UNDER_WAY)
        self.room = asyncio.Semaphore(self.capacity)
        self.is_lost = False
        self._ray, self._target, self._threads, self._runner = ray, target, threads, ray.remote(runner)
        self._here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node.id, soft=False)
        self._actor: Any = None
        self._turn = asyncio.Lock()
        self._floors: dict[int, Floor] = {}  # of the problems that the present actor has prepared
        self._keys = itertools.count()

    async def start(self) -> None:
        is_gpu = self._target == "cuda"
        has_core = is_gpu and self.node.cpus > 2 * self.node.gpus  # it spins while it waits for the GPU
        options = {"num_cpus": int(has_core), "num_gpus": int(is_gpu), "scheduling_strategy": self._here}
        self._actor = self._runner.options(**options).remote(self._target, self._threads)
        try:
            self.device, self.toolchain = await self._answer(self._actor.describe.remote(), START_TIMEOUT_S)
        except Fault as fault:
            self.stop()
            self.is_lost = True
            raise StationLost(f"No timing process starts on node {self.node.id[:8]}: {fault}") from None

    def stop(self) -> None:
        if self._actor is not None:
            self._ray.kill(self._actor)
        self._actor = None
        self._floors.clear()

    @contextlib.contextmanager
    def lease(self, problem: Problem) -> Iterator[Lease]:
        lease = Lease(next(self._keys), Job.of(problem, self.device), problem.values)
        try:
            yield lease
        finally:
            if self._floors.pop(lease.key, None):
                self._actor.close.remote(lease.key)

    async def floor(self, lease: Lease) -> Floor:
        """Prepares the problem."""
        async with self._exclusive():
            return await self._prepared(lease)

    async def call(self, method: str, lease: Lease, *arguments: Any, timeout_s: float) -> Any:
        """Calls the `Runner`. Raises Fault, having replaced the actor, which may be damaged."""
        has_begun = False

        async def in_turn() -> Any:
            nonlocal has_begun
            async with self._exclusive():
                has_begun = True
                await self._prepared(lease)
                return await self._guarded(getattr(self._actor, method).remote(lease.key, *arguments), timeout_s)

        turn = asyncio.create_task(in_turn())
        try:
            return await asyncio.shield(turn)
        finally:
            if not has_begun:  # one that has keeps its turn, or the next candidate would be blamed for its faults
                turn.cancel()

    async def on_worker(self, function: Callable[..., Any], *arguments: Any, timeout_s: float) -> Any:
        task = self.submit(function, *arguments)
        kill = partial(self._ray.cancel, task, force=True)  # nothing gentler stops native code
        try:
            return await self._answer(task, timeout_s)
        except asyncio.CancelledError:
            # A new worker takes seconds to import the compiler. But timing on the CPU needs the core now.
            asyncio.get_running_loop().call_later(LINGER_S if self._target == "cuda" else 0, kill)
            raise
        except Fault as fault:
            kill()
            if fault.status is Status.CRASHED:
                raise Fault(Status.LOST, f"its compile worker was lost: {fault}") from None
            raise

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """CUDA compiles on any node. C compiles on this one, because it is built for the processor that it finds."""
        place = "DEFAULT" if self._target == "cuda" else self._here
        return _remote(self._ray, function).options(scheduling_strategy=place).remote(*arguments)

    @contextlib.asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[None]:
        async with contextlib.nullcontext() if self._target == "cuda" else self.cores.for_timing(), self._turn:
            yield

    async def _prepared(self, lease: Lease) -> Floor:
        if lease.key in self._floors:
            return self._floors[lease.key]
        if self.is_lost:
            raise StationLost(f"Node {self.node.id[:8]} was lost.")
        with self.clock.paused():
            for is_last_try in (False, True):  # the actor or its node may have died while idle
                try:
                    opening = self._actor.open.remote(lease.key, lease.job, lease.values)
                    floor: Floor | None = await self._guarded(opening, OPEN_TIMEOUT_S)
                    break
                except Fault as fault:
                    if is_last_try:
                        cause = f"The reference could not be computed: {fault}."
                        raise TuningError(f"{cause}\nMemory may have run out. {MEMORY_ADVICE}") from None
        if floor is None:
            raise OutOfMemory(f"{self.device.name} ran out of memory. {MEMORY_ADVICE}")
        self._floors[lease.key] = floor
        return floor

    async def _guarded(self, call: Any, timeout_s: float) -> Any:
        try:
            with contextlib.ExitStack() as overdue:  # a hang must not use up the budgets
                pause = partial(overdue.enter_context, self.clock.paused())
                overdue.callback(asyncio.get_running_loop().call_later(OVERDUE_SHARE * timeout_s, pause).cancel)
                answer = await self._answer(call, timeout_s)
        except Fault:
            await self._replace_actor()  # if this fails the node is to blame, and not the candidate
            raise
        results = answer if isinstance(answer, list) else [answer]
        if any(isinstance(result, Measurement) and result.status is Status.OUT_OF_BOUNDS for result in results):
            await self._replace_actor()  # the stray writes may have reached the reference too
        return answer

    async def _replace_actor(self) -> None:
        self.stop()
        if not self.is_lost:
            with self.clock.paused():
                await self.start()

    async def _answer(self, call: Any, timeout_s: float) -> Any:
        errors = self._ray.exceptions
        try:
            async with asyncio.timeout(timeout_s):
                return await call
        except errors.RayTaskError as error:
            if isinstance(error.cause, TuningError):
                raise TuningError(str(error.cause)) from None
            raise Fault(Status.CRASHED, f"{type(error.cause).__name__}: {error.cause}"[:1500]) from None
        except errors.ActorDiedError as error:
            cause = str(error)[-1500:] if error.actor_init_failed else "the process that ran it died"
            raise Fault(Status.CRASHED, cause) from None
        except errors.RayError as error:
            raise Fault(Status.CRASHED, str(error).partition("\n")[0]) from None
        except TimeoutError:
            raise Fault(Status.TIMEOUT, f"no answer in {timeout_s:.0f} s") from None


@contextlib.asynccontextmanager
async def stations(
    ray: Any, target: str, is_private: bool, runner: type[Runner] = Runner
) -> AsyncIterator[list[Station]]:
    """One for each GPU, or for each node's CPU. They end with the block, which frees the devices."""
    nodes = live_nodes(ray)
    if target == "cuda":
        cores = Cores(math.ceil(QUEUED_SHARE * sum(node.cpus for node in nodes)))
        found = [
            Station(ray, node, target, 0, cores, runner) for node in nodes for _ in range(node.gpus) if cores.count
        ]
    else:
        threads = {node: cpu_threads() if is_private else node.cpus for node in nodes if node.cpus}
        found = [Station(ray, node, target, count, Cores(node.cpus), runner) for node, count in threads.items()]
    if not found:
        raise TuningError(f"The Ray cluster has no {'GPU' if target == 'cuda' else 'CPU'} to tune on.")
    try:
        sharers = {station.cores: station for station in found}
        wakes = [station.submit(wake) for cores, station in sharers.items() for _ in range(cores.count)]
        started = await _started(found)
        if target == "cpu":  # their imports would disturb the first timings
            await asyncio.to_thread(ray.wait, wakes, num_returns=len(wakes), timeout=STRAGGLER_S)
        yield started
    finally:
        for station in found:
            station.is_lost = True  # so that a call which is still under way starts no new actor
            station.stop()


async def _started(found: Sequence[Station]) -> list[Station]:
    starts = {asyncio.create_task(station.start()): station for station in found}
    pending = set(starts)
    while pending and not any(start.done() and not start.exception() for start in starts):
        _, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
    done, late = await asyncio.wait(starts, timeout=STRAGGLER_S)
    for start in late:
        start.cancel()
        starts[start].stop()
    failures = [failure for start in done if (failure := start.exception())]
    if len(failures) == len(done):
        raise failures[0]
    return [station for start, station in starts.items() if start in done and not start.exception()]


_tasks: dict[Callable[..., Any], Any] = {}


def _remote(ray: Any, function: Callable[..., Any]) -> Any:
    """Ray ships a function once for each wrapper. It would also rerun a task that crashes, three times."""
    if function not in _tasks:
        _tasks[function] = ray.remote(num_cpus=1, max_retries=0)(function)
    return _tasks[function]
