"""Times stored schedules again, beside the default schedule and the unfused function. Nothing is stored."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from autofuse.store import records
from autofuse.store.records import Best, Status
from autofuse.tuner import builder, cluster
from autofuse.tuner.problem import Problem, Settings, TuningError
from autofuse.tuner.runner import Measurement
from autofuse.tuner.search import PATIENT_S
from autofuse.tuner.session import find_target, gather, run_interruptibly
from autofuse.tuner.station import Fault, Station, stations


@dataclass(frozen=True)
class Retiming:
    """With neither a time nor an error, the record's device is not at hand."""

    record: records.Problem
    best: Best
    time_us: float | None = None
    default_us: float | None = None
    unfused_us: float | None = None
    copy_us: float | None = None
    error: str | None = None

    def has_regressed(self, tolerance: float) -> bool:
        """Whether it fails, or is slower than its record or than today's default by more than that share."""
        if self.time_us is None:
            return self.error is not None
        return any(bar and self.time_us > bar * (1 + tolerance) for bar in (self.best.time_us, self.default_us))


def retime(stored: Sequence[tuple[records.Problem, Best]], settings: Settings) -> list[Retiming]:
    results = [Retiming(record, best) for record, best in stored]

    async def work(queue: deque[int], station: Station) -> None:
        while queue:
            number = queue.popleft()
            try:
                results[number] = await _retimed(results[number], station)
            except (Fault, TuningError) as error:
                results[number] = replace(results[number], error=str(error))

    async def on_target(ray: object, target: str) -> None:
        queues: dict[str, deque[int]] = {}
        for number, (record, _) in enumerate(stored):
            queues.setdefault(record.device.name, deque()).append(number)
        async with stations(ray, target, is_private=settings.ray_address is None) as started:
            await gather(*(work(queues.get(station.device.name, deque()), station) for station in started))

    at_hand = {"cpu", find_target(replace(settings, target=None))[0]}
    for target in sorted(at_hand & {record.device.target for record, _ in stored}):
        run_interruptibly(on_target(cluster.connect(settings.ray_address), target))
    return results


async def _retimed(asked: Retiming, station: Station) -> Retiming:
    with station.lease(Problem.from_record(asked.record)) as lease:
        compiling = (
            station.on_worker(builder.build, lease.job, {}, steps, timeout_s=PATIENT_S)
            for steps in (asked.best.steps, None)
        )
        stored, default = await gather(*compiling)
        if stored.status is not Status.OK:
            return replace(asked, error=f"{stored.status}: {stored.error}")
        copy_us = (await station.floor(lease)).copy_us
        builds = [build for build in (stored, default) if build.status is Status.OK]
        times: list[Measurement] = await station.call("playoff", lease, builds, timeout_s=PATIENT_S)
        return replace(
            asked,
            time_us=times[0].time_us,
            default_us=times[1].time_us if len(times) > 1 else None,
            unfused_us=await station.call("unfused_us", lease, timeout_s=PATIENT_S),
            copy_us=copy_us,
            error=times[0].error and f"{times[0].status}: {times[0].error}",
        )
