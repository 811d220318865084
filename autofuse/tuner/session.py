"""Runs many searches on the devices at hand."""

from __future__ import annotations

import asyncio
import contextlib
import math
import statistics
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from autofuse.ir.device import Device
from autofuse.runtime.compiler import find_compiler
from autofuse.runtime.devices import cuda_device, cuda_device_count, detect_device
from autofuse.store.store import Store
from autofuse.tuner import cluster
from autofuse.tuner.history import History
from autofuse.tuner.plan import Plan, Task, Wanted
from autofuse.tuner.problem import Model, Outcome, Problem, Settings, State, TuningError
from autofuse.tuner.runner import Runner
from autofuse.tuner.search import Search, Tools
from autofuse.tuner.station import OutOfMemory, Station, StationLost, stations

T = TypeVar("T")

# Searches on one GPU run side by side. One is prepared, or waits for results, while the others keep the compilers busy,
# and each has fewer candidates under way, so it learns from more of them. Short ones need more company for that.
FEWEST_LANES, MOST_LANES, LANE_SECONDS = 3, 8, 10.0


class Session:
    """`watch` sees each search as it goes, from another thread. `parts` replace the defaults of `Tools`."""

    def __init__(
        self,
        settings: Settings,
        watch: Callable[[Outcome], None] = lambda _: None,
        runner: type[Runner] = Runner,
        **parts: Any,
    ) -> None:
        self._settings, self._watch, self._runner, self._parts = settings, watch, runner, parts

    def tune(
        self, problems: Sequence[Problem], models: Sequence[Model] = (), wanted: Wanted | None = None
    ) -> list[Outcome]:
        """An outcome for each problem and fusion on each device model, or on those where the problem is `wanted`.

        The database is opened only once the device is known to work, and Ray starts only if there is something to do.
        """
        if not problems and not models:
            return []
        target, local_devices = find_target(self._settings)
        settings = replace(self._settings, target=target)
        store = Store(settings.database)

        async def search_all(ray: Any) -> Plan:
            with ThreadPoolExecutor(1, "database") as thread:
                tools = Tools(store, thread, self._watch, **self._parts)
                async with stations(ray, target, settings.ray_address is None, self._runner) as started:
                    plan = Plan(store, settings, [station.device for station in started], problems, models, wanted)
                    while tasks := plan.next_round():
                        await self._work_through(tasks, started, tools)
                    return plan

        plan = Plan(store, settings, local_devices, problems, models, wanted)
        if not local_devices or plan.next_round():
            plan = run_interruptibly(search_all(cluster.connect(settings.ray_address)))
        plan.save_models()
        return plan.outcomes()

    async def _work_through(self, tasks: Sequence[Task], started: Sequence[Station], tools: Tools) -> None:
        lanes = _lanes(tasks) if started[0].device.is_gpu else 1
        while unfinished := [task for task in tasks if not task.outcome]:
            alive = [station for station in started if not station.is_lost]
            queues: dict[str, deque[Task]] = {station.device.name: deque() for station in alive}
            for task in unfinished:
                if task.device.name in queues:
                    queues[task.device.name].append(task)
                else:
                    self._fail(task, f"Every {task.device.name} was lost. The same command resumes.")
            workers = (self._work(queues[s.device.name], s, tools, lanes == 1) for _ in range(lanes) for s in alive)
            await gather(*workers)
            lanes = 1  # for what is left: problems that need a device to themselves, or whose node was lost

    async def _work(self, queue: deque[Task], station: Station, tools: Tools, is_alone: bool) -> None:
        while queue and not station.is_lost:
            task = queue.popleft()
            problem, device, settings = task.problem, station.device, task.settings
            history = await asyncio.wrap_future(
                tools.database_thread.submit(History.read, tools.store, problem, device)
            )
            try:
                skipped = history.skipped(problem, device, settings)  # another process may have tuned it meanwhile
                self._watch(task.finish(skipped or await Search(problem, history, settings, station, tools).run()))
            except StationLost:
                queue.appendleft(task)
            except TuningError as error:
                if is_alone or not isinstance(error, OutOfMemory):
                    self._fail(task, str(error))

    def _fail(self, task: Task, error: str) -> None:
        self._watch(task.finish(Outcome(task.problem, task.device, State.FAILED, error=error)))


def _lanes(tasks: Sequence[Task]) -> int:
    seconds = statistics.median(
        LANE_SECONDS if task.settings.seconds is None else task.settings.seconds for task in tasks
    )
    return max(math.ceil(LANE_SECONDS / max(seconds, LANE_SECONDS / MOST_LANES)), FEWEST_LANES)


def find_target(settings: Settings) -> tuple[str, list[Device]]:
    """The target and, if they are this machine's, its devices. Raises if there is no such device or no compiler."""
    if settings.ray_address:
        has_gpu = any(node.gpus for node in cluster.live_nodes(cluster.connect(settings.ray_address)))
        if settings.target == "cuda" and not has_gpu:
            raise TuningError("The Ray cluster has no GPU. Use the 'cpu' target.")
        return settings.target or ("cuda" if has_gpu else "cpu"), []
    device = detect_device(settings.target)
    find_compiler(device)
    return device.target, [cuda_device(index) for index in range(cuda_device_count())] if device.is_gpu else [device]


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
