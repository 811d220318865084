"""The database as people browse it: read-only queries for the commands and the dashboard."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Executable, Row, Select, case, false, func, null, or_, select, true, type_coerce

from autofuse.store import rows, tables
from autofuse.store.database import Database
from autofuse.store.errors import MissingRecordError
from autofuse.store.location import Address, Location
from autofuse.store.records import Best, Problem, Trial
from autofuse.store.tables import devices, fusions, models, results, schedules, searches, shapes

_TIMEOUT_S = 20.0
_SILENCE = timedelta(seconds=60)  # a search that has written nothing for this long was killed
_LARGEST_ID = 2**63 - 1

# Each order puts what most needs attention, or else the largest, first.
ORDERS: dict[str, tuple[ColumnElement[Any], bool]] = {
    "headroom": (results.c.copy_share, False),
    "id": (results.c.shape_id, False),
    "workload": (results.c.workload, False),
    "size": (results.c.moved_bytes, True),
    "device": (results.c.device, False),
    "default": (results.c.default_us, True),
    "time": (results.c.time_us, True),
    "gain": (results.c.gain, True),
    "bandwidth": (results.c.gb_per_s, True),
    "trials": (results.c.trials, True),
}


def compiler_version() -> str:
    from autofuse.codegen import VERSION

    return str(VERSION)


def _is_stale() -> ColumnElement[bool]:
    return func.coalesce(results.c.compiler_version != compiler_version(), false())


@dataclass(frozen=True)
class Selection:
    """Which shapes to take. The empty selection takes all."""

    names: Sequence[str] = ()  # workload names, where * matches anything, or shape ids
    search: str = ""  # words that the workload, shape or device must contain
    device: str = ""  # a target, or part of a device's name
    workload_id: int | None = None
    stale: bool = False
    missed: bool = False

    def conditions(self) -> Iterator[ColumnElement[bool]]:
        if self.names:
            yield or_(*map(_is_named, self.names))
        for word in self.search.split()[:16]:
            yield or_(*(results.c[name].icontains(word, autoescape=True) for name in ("workload", "shape", "device")))
        if self.device in ("cuda", "cpu"):
            yield results.c.target == self.device
        elif self.device:
            yield results.c.device.icontains(self.device, autoescape=True)
        if self.workload_id is not None:
            yield _has_id(results.c.workload_id, self.workload_id)
        if self.stale:
            yield _is_stale()
        if self.missed:
            yield results.c.missed


def _is_named(name: str) -> ColumnElement[bool]:
    if name.isascii() and name.isdigit():
        return _has_id(results.c.shape_id, int(name))
    if "*" not in name:
        return results.c.workload == name
    # LIKE would ignore case on SQLite only.
    parts = ("".join(f"\\{c}" if c.isascii() and not c.isalnum() else c for c in part) for part in name.split("*"))
    return results.c.workload.regexp_match(f"^{'.*'.join(parts)}$")


def _has_id(column: ColumnElement[int], number: int) -> ColumnElement[bool]:
    return column == number if 0 <= number <= _LARGEST_ID else false()


@dataclass(frozen=True)
class Result:
    """A row of the view autofuse_results. `stale`: another version of the compiler measured the times."""

    shape_id: int
    workload_id: int
    workload: str
    shape: str
    device: str
    target: str
    time_us: float | None
    default_us: float | None
    copy_us: float | None
    moved_bytes: int | None
    gain: float | None
    copy_share: float | None
    gb_per_s: float | None
    trials: int
    misses: int
    missed: bool
    compiler_version: str | None
    tuned_at: datetime | None
    stale: bool

    @property
    def has_schedule(self) -> bool:
        return self.compiler_version is not None

    @property
    def marks(self) -> list[str]:
        marks = {"stale": self.stale, "missed": self.missed, "untuned": not (self.has_schedule or self.missed)}
        return [mark for mark, applies in marks.items() if applies]


@dataclass(frozen=True)
class Totals:
    shapes: int
    workloads: int
    trials: int
    stale: int
    missed: int
    gain: float | None  # geometric means
    copy_share: float | None


@dataclass(frozen=True)
class Run:
    """A search, as its page shows it."""

    id: int
    version: str
    toolchain: str
    trials: int
    seconds: float
    outcome: str | None
    started_at: datetime | None
    updated_at: datetime | None

    @property
    def is_running(self) -> bool:
        return self.outcome is None and self.updated_at is not None and datetime.now(UTC) - self.updated_at < _SILENCE


@dataclass(frozen=True)
class Model:
    id: int
    name: str
    device: str
    step_us: float | None
    fusions: int
    fused_us: float | None


class Catalog:
    """Reads a database. One that does not exist reads as empty, and is not created."""

    def __init__(self, address: Address = None) -> None:
        self.location = Location.resolve(address)
        self._database = Database(self.location, _TIMEOUT_S)

    def results(
        self,
        selection: Selection,
        order: str = "headroom",
        *,
        reverse: bool = False,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Result]:
        column, descending = ORDERS[order]
        ordering = (column.desc() if descending != reverse else column.asc()).nulls_last()
        query = _results().where(*selection.conditions()).order_by(ordering, results.c.shape_id)
        return [_result(row) for row in self._all(query.limit(limit).offset(offset))]

    def totals(self, selection: Selection) -> Totals:
        def count(condition: ColumnElement[bool]) -> ColumnElement[int]:
            return func.count(case((condition, 1)))

        def mean_log(column: ColumnElement[float]) -> ColumnElement[float]:
            return func.avg(case((column > 0, func.ln(column))))

        query = select(
            count(true()),
            func.count(results.c.workload_id.distinct()),
            func.coalesce(func.sum(results.c.trials), 0),
            count(_is_stale()),
            count(results.c.missed),
            mean_log(results.c.gain),
            mean_log(results.c.copy_share),
        )
        found: Sequence[Sequence[Any]] = self._all(query.where(*selection.conditions()))
        row = found[0] if found else (0, 0, 0, 0, 0, None, None)
        figures: list[Any] = [*map(int, row[:5]), *(None if log is None else math.exp(log) for log in row[5:])]
        return Totals(*figures)

    def result(self, shape_id: int) -> Result:
        return _result(self._one(_results().where(_has_id(results.c.shape_id, shape_id)), f"shape {shape_id}"))

    def devices(self) -> list[str]:
        in_use = select(shapes.c.id).where(shapes.c.device_id == devices.c.id).exists()
        return [row.name for row in self._all(select(devices.c.name).where(in_use).order_by(devices.c.name))]

    def problem(self, shape_id: int) -> Problem:
        return rows.problem(self._one(rows.PROBLEMS.where(_has_id(shapes.c.id, shape_id)), f"shape {shape_id}"))

    def best(self, shape_id: int) -> Best | None:
        query = select(schedules.c.shape_id.label("id"), *rows.BEST_COLUMNS)
        return next(map(rows.best, self._all(query.where(_has_id(schedules.c.shape_id, shape_id)))), None)

    def schedules(self, selection: Selection) -> dict[int, tuple[Problem, Best]]:
        """The selected shapes that have a schedule, by id. Damaged ones are passed over with a warning."""
        chosen = select(results.c.shape_id).where(*selection.conditions())
        query = rows.PROBLEMS.join(schedules).add_columns(*rows.BEST_COLUMNS).where(shapes.c.id.in_(chosen))
        found = self._all(query.order_by(shapes.c.id))
        return dict(rows.sound(found, lambda row: (row.id, (rows.problem(row), rows.best(row)))))

    def searches(self, shape_id: int) -> list[Run]:
        query = select(*(searches.c[field.name] for field in fields(Run)))
        found = self._all(query.where(_has_id(searches.c.shape_id, shape_id)).order_by(searches.c.id))
        return [Run(**row._asdict()) for row in found]

    def running(self, limit: int) -> list[Result]:
        """The shapes that are being searched now."""
        is_live = searches.c.outcome.is_(None) & (searches.c.updated_at > datetime.now(UTC) - _SILENCE)
        query = _results().where(results.c.shape_id.in_(select(searches.c.shape_id).where(is_live)))
        return [_result(row) for row in self._all(query.order_by(results.c.shape_id).limit(limit))]

    def trials(self, shape_id: int, limit: int | None = None) -> dict[int, Trial]:
        """The latest trials of a shape by id, oldest first, without their steps.

        Only those of the compiler version that searched it last are taken: others are not comparable.
        """
        ours = _has_id(searches.c.shape_id, shape_id)
        version = select(searches.c.version).where(ours).order_by(searches.c.id.desc()).limit(1).correlate(None)
        columns = [null().label("steps") if c.name == "steps" else c for c in rows.TRIAL_COLUMNS]
        query = select(tables.trials.c.id, *columns).join_from(tables.trials, searches)
        query = query.where(ours, searches.c.version == version.scalar_subquery())
        found = self._all(query.order_by(tables.trials.c.id.desc()).limit(limit))
        return dict(rows.sound(reversed(found), lambda row: (row.id, rows.trial(row))))

    def trial(self, trial_id: int) -> tuple[int, Trial]:
        """A trial and the id of its shape."""
        query = select(tables.trials.c.id, searches.c.shape_id, *rows.TRIAL_COLUMNS).join_from(tables.trials, searches)
        row = self._one(query.where(_has_id(tables.trials.c.id, trial_id)), f"trial {trial_id}")
        return row.shape_id, rows.trial(row)

    def models(self) -> list[Model]:
        return [Model(**row._asdict()) for row in self._all(_MODELS.order_by(models.c.name, devices.c.name))]

    def model(self, model_id: int) -> tuple[Model, list[tuple[Result, int]]]:
        """A model, and its fusions with their calls in one step, the costliest first."""
        model = Model(**self._one(_MODELS.where(_has_id(models.c.id, model_id)), f"model {model_id}")._asdict())
        query = (
            _results()
            .add_columns(fusions.c.calls)
            .join_from(results, fusions, fusions.c.shape_id == results.c.shape_id)
        )
        cost = (fusions.c.calls * results.c.time_us).desc().nulls_last()
        found = self._all(query.where(fusions.c.model_id == model_id).order_by(cost, results.c.shape_id))
        return model, [(_result(row), row.calls) for row in found]

    def _all(self, query: Executable) -> Sequence[Row[Any]]:
        with self._database.reading() as connection:
            return [] if connection is None else connection.execute(query).all()

    def _one(self, query: Executable, what: str) -> Row[Any]:
        if found := self._all(query):
            return found[0]
        raise MissingRecordError(f"There is no {what} in {self.location}. `autofuse ls` lists what it holds.")


def _results() -> Select[Any]:
    return select(
        *(results.c[field.name] for field in fields(Result) if field.name != "stale"), _is_stale().label("stale")
    )


def _result(row: Row[Any]) -> Result:
    return Result(**{field.name: getattr(row, field.name) for field in fields(Result)})


_MODELS = (
    select(
        models.c.id,
        models.c.name,
        devices.c.name.label("device"),
        type_coerce(models.c.step_us, tables.Figure).label("step_us"),
        func.count(fusions.c.shape_id).label("fusions"),
        type_coerce(func.sum(fusions.c.calls * schedules.c.time_us), tables.Figure).label("fused_us"),
    )
    .select_from(
        models.join(devices).outerjoin(fusions).outerjoin(schedules, schedules.c.shape_id == fusions.c.shape_id)
    )
    .group_by(models.c.id, devices.c.id)
)
