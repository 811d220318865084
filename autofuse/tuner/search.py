"""One problem's search on one device: candidates flow from the strategy through a builder to the runner."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from autofuse.store.records import Best, Choices, Status, Trial
from autofuse.store.store import Store
from autofuse.tuner import builder
from autofuse.tuner.builder import Build
from autofuse.tuner.history import VERSION, History, counts, identity
from autofuse.tuner.problem import Outcome, Problem, Settings, State, TuningError
from autofuse.tuner.runner import ROUNDS, Floor, Measurement
from autofuse.tuner.station import Fault, Lease, Station
from autofuse.tuner.strategy import Candidate, Strategy

SAVE_EVERY_S = 1.0
TICK_S = 0.05
GRACE_S = 1.0  # for candidates that are under way when the budget ends
FINALISTS, RESUMED = 5, 3
CONTENDING = 1.25  # a time this many times the best one is no accident of measuring
MARGIN = 0.997  # a challenger must take less than this share of the holder's time
FRUITLESS_STREAK = 60  # after this many duplicates and illegal candidates in a row, the space counts as exhausted
COPY_BAND = (0.9, 1.0)  # a time far below the copy's shows that the copy is no floor, as for a sparse gather
PATIENT_S = 600  # for the default schedule, whose times nothing predicts
COMPILE_TIMEOUT_S = 120
BUGS = (Status.COMPILE_ERROR, Status.WRONG, Status.OUT_OF_BOUNDS, Status.CRASHED, Status.TIMEOUT)


@dataclass(frozen=True)
class Tools:
    """The parts of a search. Benchmarks and tests put in others."""

    store: Store
    database_thread: Executor
    watch: Callable[[Outcome], None]
    strategy: Callable[[Iterable[Candidate], int], Strategy] = Strategy
    build: Callable[..., Build] = builder.build


@dataclass(eq=False)
class Entry:
    """A program that works."""

    build: Build
    choices: Choices | None  # those that differ from the defaults; None for a schedule written by hand
    time_us: float


class Search:
    def __init__(self, problem: Problem, history: History, settings: Settings, station: Station, tools: Tools) -> None:
        self._problem, self._history, self._settings = problem, history, settings
        self._station, self._tools = station, tools
        self._record = problem.on(station.device)
        self._seconds_left, self._trials_left = history.allowance(settings)
        self._counted = history.programs
        self._seen = set(self._counted)  # and those that are being measured
        self._entries: dict[str | None, Entry] = {}  # by digest
        self._default: Entry | None = None
        self._holder: Entry | None = None  # what the database has
        self._beatable: Best | None = None  # the stored record, once it has been tried here
        self._challenged: set[Entry] = set()
        self._measuring: list[object] = []  # tasks, in the order of their turns on the device
        self._trials: list[Trial] = []
        self._saved = self._distinct = self._under_way = self._streak = self._starts_under_way = 0
        self._told, self._spokesman = asyncio.Event(), asyncio.Lock()
        self._state = State.SEARCHING
        self._floor: Floor | None = None
        self._elapsed: Callable[[], float] = lambda: 0.0

    async def run(self) -> Outcome:
        """Raises TuningError if the problem cannot be tuned here. Whatever ends it, finished trials are saved."""
        store, settings, station = self._tools.store, self._settings, self._station
        limits: dict[str, Any] = {"budget_s": settings.seconds, "trial_limit": settings.trials}
        begin = partial(store.begin_search, self._record, VERSION, toolchain=station.toolchain, **limits)
        self._id: int = await self._in_database(begin)
        try:
            with station.lease(self._problem) as lease, station.clock.shared() as self._elapsed:
                await self._search(lease)
                await self._playoff(lease, is_final=True)
                if self._holder is None:
                    failure = next(trial for trial in self._trials if trial.status is not Status.OK)
                    raise TuningError(
                        f"No candidate works. The {failure.phase} one is {failure.status}: {failure.error}"
                    )
                return self._outcome()
        except BaseException as error:
            self._state = State.FAILED if isinstance(error, Exception) else State.INTERRUPTED
            raise
        finally:
            await asyncio.shield(self._save_trials(self._state))

    async def _search(self, lease: Lease) -> None:
        self._tools.watch(self._outcome())
        tasks = [asyncio.create_task(self._prepare(lease))]
        running: list[object] = []
        try:
            self._strategy = await self._begin(lease)
            tasks += [asyncio.create_task(self._try_known(lease, candidate)) for candidate in self._known()]
            await asyncio.sleep(0)  # so that they count as under way, and are first in every queue
            needed = list(tasks)
            tasks += [asyncio.create_task(self._work(lease)) for _ in range(self._station.capacity)]
            saved_at = time.monotonic()
            while not all(task.done() for task in tasks) and self._check_limits() is State.SEARCHING:
                await self._settle(tasks, TICK_S)
                if time.monotonic() - saved_at > SAVE_EVERY_S and all(task.done() for task in needed):
                    await self._save_trials()
                    if self._leaders(1) and self._leaders(1)[0] not in self._challenged:
                        await self._playoff(lease, is_final=False)
                    saved_at = time.monotonic()
                self._tools.watch(replace(self._outcome(), state=State.SEARCHING))
            if self._check_limits() is State.SEARCHING:
                self._state = State.EXHAUSTED
            self._told.set()
            await self._settle(needed, None)
            await self._settle(tasks, GRACE_S)
            running = self._measuring[:1]  # if it hangs, that is to be recorded
        finally:
            for task in tasks:
                if task not in running:
                    task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _settle(self, tasks: list[asyncio.Task[None]], timeout_s: float | None) -> None:
        done, _ = await asyncio.wait(tasks, timeout=timeout_s, return_when=asyncio.FIRST_EXCEPTION)
        for task in done:
            task.result()

    async def _prepare(self, lease: Lease) -> None:
        self._floor = await self._station.floor(lease)

    async def _begin(self, lease: Lease) -> Strategy:
        starts = [Candidate("nearest", choices) for choices in self._history.hints]
        if min(self._seconds_left, self._trials_left - 1) > 0:
            try:
                async with self._station.cores.for_compiling():
                    seeds = await self._station.on_worker(builder.seeds_for, lease.job, timeout_s=PATIENT_S)
            except Fault:
                seeds = []  # if the default is at fault, its own trial says so
            starts += [Candidate("seed", choices) for choices in seeds]
        strategy = self._tools.strategy(starts, len(self._history.trials))
        for trial in self._history.trials:
            if trial.status is not Status.LOST:
                strategy.tell(Candidate(trial.phase, trial.choices), {}, trial.choices, trial.status, trial.time_us)
        return strategy

    def _known(self) -> list[Candidate]:
        """What is timed whatever the budget: the default, the stored schedule and the best of earlier trials."""
        known = [Candidate("default", {})]
        if best := self._history.best:
            known.append(Candidate("stored", best.choices or {}, best.steps))
        timed = (trial for trial in self._history.trials if trial.time_us and trial.phase not in ("default", "stored"))
        fastest = {trial.digest: trial for trial in sorted(timed, key=lambda trial: trial.time_us or 0)}
        return known + [Candidate("resumed", trial.choices) for trial in list(fastest.values())[:RESUMED]]

    async def _work(self, lease: Lease) -> None:
        while self._check_limits() is State.SEARCHING:
            async with self._spokesman:  # one at a time, so that searches take turns by candidates and not by batches
                await self._station.room.acquire()
            try:
                if await self._try_next(lease):
                    continue
            finally:
                self._station.room.release()
            if not self._under_way or self._state is not State.SEARCHING:
                return
            await self._told.wait()

    async def _try_next(self, lease: Lease) -> bool:
        """Asks for a candidate as late as it can, when the most is known. Returns whether there was one."""
        async with self._station.cores.for_compiling():
            if self._check_limits() is not State.SEARCHING or self._distinct + self._under_way >= self._trials_left:
                return False
            if (candidate := self._strategy.ask(self._progress())) is None:
                return False
            self._under_way += 1
            self._starts_under_way += candidate.parent is None
            build = await self._build(lease, candidate, frozenset(self._seen), COMPILE_TIMEOUT_S)
        await self._conclude(lease, candidate, build, may_repeat=False)
        return True

    async def _try_known(self, lease: Lease, candidate: Candidate) -> None:
        for _ in range(2):
            self._under_way += 1
            self._starts_under_way += 1
            async with self._station.cores.for_compiling():
                build = await self._build(lease, candidate, frozenset(), PATIENT_S)
            status, entry = await self._conclude(lease, candidate, build, may_repeat=True)
            if status is not Status.LOST:
                break
        if candidate.phase == "default":
            self._default = entry
        if candidate.phase == "stored" and status not in (Status.LOST, Status.OUT_OF_MEMORY):
            self._holder, self._beatable = entry, self._history.best
            if entry and self._beatable:
                entry.choices = self._beatable.choices

    async def _build(self, lease: Lease, candidate: Candidate, seen: frozenset[str], timeout_s: float) -> Build:
        arguments = lease.job, candidate.choices, candidate.steps, seen
        try:
            build: Build = await self._station.on_worker(self._tools.build, *arguments, timeout_s=timeout_s)
        except Fault as fault:
            return Build(fault.status, f"while compiling, {fault}", choices=candidate.choices)
        return build

    async def _conclude(
        self, lease: Lease, candidate: Candidate, build: Build, may_repeat: bool
    ) -> tuple[Status, Entry | None]:
        """Measures a build if it is new, and tells everyone."""
        if build.status is Status.LOST:
            await self._call("ping", lease)  # raises if the whole node is lost
        if build.status is Status.OK and build.digest in self._seen and not may_repeat:
            build = replace(build, status=Status.DUPLICATE, steps=None)
        result = Measurement(build.status, error=build.error)
        if build.digest:
            self._seen.add(build.digest)
        if build.status is Status.OK:
            result = await self._measure(lease, build, is_default=candidate.phase == "default")
        entry = None
        if result.time_us is not None:
            named = {name: value for name, value in candidate.choices.items() if build.choices.get(name) == value}
            entry = self._entries.setdefault(build.digest, Entry(build, named, result.time_us))
        self._strategy.tell(candidate, build.knobs, build.choices, result.status, result.time_us)
        self._note(candidate.phase, build, result)
        self._under_way -= 1
        self._starts_under_way -= candidate.parent is None
        self._told, told = asyncio.Event(), self._told
        told.set()
        return result.status, entry

    async def _measure(self, lease: Lease, build: Build, is_default: bool = False) -> Measurement:
        best_us = min((entry.time_us for entry in self._entries.values()), default=math.inf)
        self._measuring.append(asyncio.current_task())
        try:
            timeout_s = PATIENT_S if is_default else self._patience_s()
            result: Measurement = await self._call("measure", lease, build, best_us, timeout_s=timeout_s)
        except Fault as fault:
            return Measurement(fault.status, error=str(fault))
        finally:
            self._measuring.remove(asyncio.current_task())
        return result

    def _patience_s(self) -> float:
        return self._settings.timeout + 100 * 1e-6 * (self._default.time_us if self._default else 0)

    async def _call(self, method: str, lease: Lease, *arguments: Any, timeout_s: float = PATIENT_S) -> Any:
        return await self._station.call(method, lease, *arguments, timeout_s=timeout_s)

    def _note(self, phase: str, build: Build, result: Measurement) -> None:
        usage = {"registers": build.registers, "shared_bytes": build.shared_bytes, "local_bytes": build.local_bytes}
        facts: dict[str, Any] = {"digest": build.digest, "elapsed_s": self._elapsed(), **usage}
        self._trials.append(
            Trial(build.choices, result.status, result.time_us, phase, build.steps, result.error, **facts)
        )
        self._streak = 0 if counts(self._trials[-1]) else self._streak + 1
        if not self._streak and identity(self._trials[-1]) not in self._counted:
            self._counted.add(identity(self._trials[-1]))
            self._distinct += 1

    def _check_limits(self) -> State:
        if self._state is not State.SEARCHING:
            return self._state
        if self._elapsed() >= self._seconds_left:
            self._state = State.BUDGET
        elif self._distinct >= self._trials_left:
            self._state = State.TRIALS
        elif self._streak >= FRUITLESS_STREAK:
            self._state = State.EXHAUSTED
        elif self._is_at_copy_speed():
            self._state = State.COPY_SPEED
        return self._state

    def _is_at_copy_speed(self) -> bool:
        """Only a time that held up in a playoff counts, and only once every start has had its turn."""
        if not (self._settings.stop_at_copy and self._floor and self._holder in self._challenged):
            return False
        assert self._holder
        share = self._holder.time_us / self._floor.copy_us
        return COPY_BAND[0] <= share <= COPY_BAND[1] and not self._starts_under_way and not self._strategy.has_starts

    def _progress(self) -> float:
        shares = ((self._elapsed(), self._seconds_left), (self._distinct, self._trials_left))
        return max(min(used / allowed, 1.0) if allowed > 0 else 1.0 for used, allowed in shares)

    def _leaders(self, count: int) -> list[Entry]:
        return sorted(self._entries.values(), key=lambda entry: entry.time_us)[:count]

    async def _playoff(self, lease: Lease, is_final: bool) -> None:
        """Times the leaders side by side with the default and the stored schedule, and stores the winner."""
        leaders = self._leaders(FINALISTS if is_final else 1)
        has_met_default = not is_final and self._default in self._challenged
        named = [self._holder, None if has_met_default else self._default]
        named += [entry for entry in leaders if entry.time_us < CONTENDING * leaders[0].time_us]
        finalists = list(dict.fromkeys(entry for entry in named if entry))
        builds = [entry.build for entry in finalists]
        try:
            timeout_s = ROUNDS * len(builds) * self._patience_s()
            results = await self._call("playoff", lease, builds, timeout_s=timeout_s)
        except Fault:  # one of them fails only now and then; alone, each can be blamed
            results = [await self._measure(lease, build) for build in builds]
        for entry, result in zip(finalists, results, strict=True):
            self._challenged.add(entry)
            if result.time_us is None:
                self._note("playoff", entry.build, result)
                self._disqualify(entry)
            else:
                entry.time_us = result.time_us
        standing = [entry for entry in finalists if entry.build.digest in self._entries]
        if standing:
            await self._crown(min(standing, key=lambda entry: entry.time_us * (MARGIN if entry is self._holder else 1)))
        elif self._entries:
            await self._playoff(lease, is_final)

    def _disqualify(self, entry: Entry) -> None:
        del self._entries[entry.build.digest]
        self._default = None if self._default is entry else self._default
        self._holder = None if self._holder is entry else self._holder

    async def _crown(self, winner: Entry) -> None:
        assert self._floor
        build, default_us = winner.build, self._default.time_us if self._default else None
        times = winner.time_us, default_us, self._floor.copy_us, self._floor.moved_bytes
        best = Best(build.steps, VERSION, winner.choices, *times, build.registers, build.shared_bytes)
        self._holder = winner
        if await self._in_database(partial(self._tools.store.offer, self._record, best, beats=self._beatable)):
            self._beatable = best

    async def _save_trials(self, ending: State | None = None) -> None:
        batch, self._saved = self._trials[self._saved :], len(self._trials)
        await self._in_database(partial(self._tools.store.add_trials, self._id, batch, self._elapsed(), ending))

    async def _in_database(self, action: Callable[[], Any]) -> Any:
        return await asyncio.shield(asyncio.wrap_future(self._tools.database_thread.submit(action)))

    def _outcome(self) -> Outcome:
        is_over = self._state is not State.SEARCHING
        best = self._holder if is_over else next(iter(self._leaders(1)), None)
        copy_us, moved_bytes, setup_s = self._floor or (None, None, 0.0)
        return Outcome(
            self._problem,
            self._station.device,
            self._state,
            default_us=self._default.time_us if self._default else None,
            best_us=best.time_us if best else None,
            copy_us=copy_us,
            moved_bytes=moved_bytes,
            choices=best.choices if best else None,
            trials=self._distinct,
            seconds=self._elapsed(),
            setup_s=setup_s,
            progress=self._progress(),
            faults=tuple(trial for trial in self._trials if trial.status in BUGS),
        )
