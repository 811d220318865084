"""Runs many searches on the devices at hand."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from autofuse.ir.device import Device
from autofuse.runtime import cc, nvrtc
from autofuse.runtime.devices import cuda_device, cuda_device_count, detect_device
from autofuse.store.store import Store
from autofuse.tuner import cluster
from autofuse.tuner.history import History
from autofuse.tuner.problem import Outcome, Problem, Settings, State, TuningError
from autofuse.tuner.search import Search, Tools
from autofuse.tuner.station import OutOfMemory, Station, StationLost, stations

T = TypeVar("T")

SEARCHES_PER_GPU = 3  # one is prepared or waits for results while the others keep the compilers busy


@dataclass
class _Task:
    """One problem on one device model."""

    problem: Problem
    device: Device
    outcome: Outcome | None = None


class Session:
    """`watch` sees each search as it goes, from another thread. `parts` replace the defaults of `Tools`."""

    def __init__(self, settings: Settings, watch: Callable[[Outcome], None] = lambda _: None, **parts: Any) -> None:
        self._settings, self._watch, self._parts = settings, watch, parts

    def tune(
        self, problems: Sequence[Problem], wanted: Callable[[Problem, Device], bool] | None = None
    ) -> list[Outcome]:
        """An outcome for each problem on each device model, or on those where it is `wanted`.

        The database is opened only once the device is known to work, and Ray starts only if there is something to do.
        """
        settings = self._settings
        target, local_devices = find_target(settings)
        store = Store(settings.database)

        def plan(devices: Sequence[Device]) -> list[_Task]:
            models = {device.name: device for device in devices}.values()
            pairs = [(p, device) for p in problems for device in models if wanted is None or wanted(p, device)]
            return [
                _Task(p, device, History.read(store, p, device).skipped(p, device, settings)) for p, device in pairs
            ]

        async def search_all(ray: Any) -> list[_Task]:
            with ThreadPoolExecutor(1, "database") as thread:
                async with stations(ray, target, is_private=settings.ray_address is None) as started:
                    tasks = plan([station.device for station in started])
                    await self._work_through(tasks, started, Tools(store, thread, self._watch, **self._parts))
                    return tasks

        tasks = plan(local_devices)
        if problems and (not local_devices or not all(task.outcome for task in tasks)):
            tasks = run_interruptibly(search_all(cluster.connect(settings.ray_address)))
        return [task.outcome for task in tasks if task.outcome]

    async def _work_through(self, tasks: Sequence[_Task], started: Sequence[Station], tools: Tools) -> None:
        for task in tasks:
            if task.outcome:
                self._watch(task.outcome)
        for station in started:
            station.expect(
                list({task.problem.graph.key: task.problem.graph for task in tasks if not task.outcome}.values())
            )
        lanes = SEARCHES_PER_GPU if started[0].device.is_gpu else 1
        while unfinished := [task for task in tasks if not task.outcome]:
            alive = [station for station in started if not station.is_lost]
            queues: dict[str, deque[_Task]] = {station.device.name: deque() for station in alive}
            for task in unfinished:
                if task.device.name in queues:
                    queues[task.device.name].append(task)
                else:
                    self._fail(task, f"Every {task.device.name} was lost. The same command resumes.")
            workers = (self._work(queues[s.device.name], s, tools, lanes == 1) for _ in range(lanes) for s in alive)
            await gather(*workers)
            lanes = 1  # for what is left: problems that need a device to themselves, or whose node was lost

    async def _work(self, queue: deque[_Task], station: Station, tools: Tools, is_alone: bool) -> None:
        while queue and not station.is_lost:
            task = queue.popleft()
            problem, device = task.problem, station.device
            history = await asyncio.wrap_future(
                tools.database_thread.submit(History.read, tools.store, problem, device)
            )
            try:
                task.outcome = history.skipped(problem, device, self._settings)
                task.outcome = task.outcome or await Search(problem, history, self._settings, station, tools).run()
                self._watch(task.outcome)
            except StationLost:
                queue.appendleft(task)
            except TuningError as error:
                if is_alone or not isinstance(error, OutOfMemory):
                    self._fail(task, str(error))

    def _fail(self, task: _Task, error: str) -> None:
        task.outcome = Outcome(task.problem, task.device, State.FAILED, error=error)
        self._watch(task.outcome)


def find_target(settings: Settings) -> tuple[str, list[Device]]:
    """The target and, if they are this machine's, its devices. Raises if there is no such device or no compiler."""
    if settings.ray_address:
        has_gpu = any(node.gpus for node in cluster.live_nodes(cluster.connect(settings.ray_address)))
        if settings.target == "cuda" and not has_gpu:
            raise TuningError("The Ray cluster has no GPU. Use the 'cpu' target.")
        return settings.target or ("cuda" if has_gpu else "cpu"), []
    device = detect_device(settings.target)
    if device.is_gpu:
        nvrtc.identity()
        return device.target, [cuda_device(index) for index in range(cuda_device_count())]
    cc.identity()
    return device.target, [device]


async def gather(*coroutines: Coroutine[Any, Any, T]) -> list[T]:
    """If one fails, the others are cancelled and waited for, and its error is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


def run_interruptibly(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs it in a thread, since a notebook's own thread has an event loop already. Ctrl-C lets it clean up."""
    loop = asyncio.new_event_loop()
    task, result = loop.create_task(coroutine), Future[T]()

    async def main() -> T:
        return await task

    def run() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                result.set_result(runner.run(main()))
        except BaseException as error:
            result.set_exception(error)

    thread = threading.Thread(target=run, name="tuner", daemon=True)
    thread.start()
    try:
        return result.result()
    except BaseException:
        with contextlib.suppress(RuntimeError):  # the loop has closed already
            loop.call_soon_threadsafe(task.cancel)
        raise
    finally:
        thread.join()
