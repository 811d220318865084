"""The database as the tuner sees it. Every method is safe beside other threads and processes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, fields
from datetime import UTC, datetime
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import Connection, Row, Table, bindparam, delete, exists, insert, select, update

from autofuse.ir.device import Device
from autofuse.ir.serialize import graph_to_json
from autofuse.store import matching, rows, tables
from autofuse.store.database import Database
from autofuse.store.errors import StoreError
from autofuse.store.location import Address, Location
from autofuse.store.records import Best, Match, Problem, Search, Trial
from autofuse.store.tables import schedules, searches, shapes

T = TypeVar("T")
_BATCH = 200


class Store:
    """A database open for tuning, created or migrated as needed.

    Raises:
        StoreError: it is unreachable, locked, read-only, corrupt or newer than this autofuse. It is left as it was.
    """

    def __init__(self, address: Address | Location = None, *, timeout_s: float = 20.0, verify: bool = True) -> None:
        self.location = address if isinstance(address, Location) else Location.resolve(address)
        self._database = Database(self.location, timeout_s)
        self._database.prepare(verify)

    def best(self, problem: Problem) -> Best | None:
        """The schedule stored for exactly this problem. A damaged one counts as none, and `offer` replaces it."""
        return next(iter(self._read(matching.EXACT, rows.best, _key(problem))), None)

    def nearest(self, problem: Problem, limit: int = 4) -> list[Match]:
        """The best schedules of the nearest other shapes, nearest first."""
        with self._database.reading() as connection:
            if connection is None:
                return []
            found = matching.nearest(connection, problem.graph.key, problem.signature, problem.device, rows.pass_over)
            return list(islice(found, limit))

    def offer(self, problem: Problem, best: Best, *, beats: Best | None = None, replace: bool = False) -> bool:
        """Store `best` unless the stored schedule is at least as fast. Returns whether it was stored.

        Times from different runs are noisy, and go stale. So `beats` names the stored schedule that `best` was
        timed beside, or that no longer replays: if that one is still there, it gives way whatever its old time.
        To renew the times of a schedule that held its place, offer it with `beats` set to itself.
        `replace` stores `best` in any case, as for a schedule written by hand.
        """
        with self._database.writing() as connection:
            return _offer(connection, problem, best, beats, replace)

    def offer_all(self, offers: Sequence[tuple[Problem, Best]]) -> int:
        """`offer` many schedules, in batches short enough not to hold up others. Returns how many were stored."""
        stored = 0
        for start in range(0, len(offers), _BATCH):
            with self._database.writing() as connection:
                stored += sum(_offer(connection, *offer, None, False) for offer in offers[start : start + _BATCH])
        return stored

    def searches(self, problem: Problem) -> list[Search]:
        """Every search of this problem, oldest first."""
        query = select(*(searches.c[field.name] for field in fields(Search))).join_from(searches, shapes)
        return self._read(
            query.where(matching.IS_SHAPE).order_by(searches.c.id), lambda row: Search(**row._asdict()), _key(problem)
        )

    def trials(self, problem: Problem, version: str) -> list[Trial]:
        """Every trial of this problem under one compiler version, oldest first: what a search resumes from."""
        query = (
            select(tables.trials.c.id, *rows.TRIAL_COLUMNS)
            .select_from(tables.trials.join(searches).join(shapes))
            .where(matching.IS_SHAPE, searches.c.version == version)
            .order_by(tables.trials.c.id)
        )
        return self._read(query, rows.trial, _key(problem))

    def begin_search(
        self,
        problem: Problem,
        version: str,
        *,
        budget_s: float | None = None,
        trial_limit: int | None = None,
        toolchain: str = "",
    ) -> int:
        """Record the start of a search and return its id. `toolchain` names the native compiler and driver."""
        now = datetime.now(UTC)
        with self._database.writing() as connection:
            statement = insert(searches).values(
                shape_id=_register(connection, problem)["shape_id"],
                version=version,
                toolchain=toolchain,
                budget_s=budget_s,
                trial_limit=trial_limit,
                trials=0,
                seconds=0.0,
                started_at=now,
                updated_at=now,
            )
            return int(connection.execute(statement.returning(searches.c.id)).scalar_one())

    def add_trials(self, search: int, trials: Sequence[Trial], seconds: float, outcome: str | None = None) -> None:
        """Save a batch of trials and the search's running time. An `outcome` says why it ended, and ends it."""
        count = searches.c.trials + sum(not trial.status.is_skipped for trial in trials)
        progress = update(searches).where(searches.c.id == search)
        progress = progress.values(trials=count, seconds=seconds, outcome=outcome, updated_at=datetime.now(UTC))
        with self._database.writing() as connection:
            if not connection.execute(progress).rowcount:
                raise self._database.refusal("this search was deleted while it ran. Run the command again.")
            if trials:
                connection.execute(insert(tables.trials), [rows.values(t) | {"search_id": search} for t in trials])

    def record_miss(self, problem: Problem) -> None:
        with self._database.writing() as connection:
            shape = _register(connection, problem, refresh=False)["shape_id"]
            connection.execute(update(shapes).where(shapes.c.id == shape).values(misses=shapes.c.misses + 1))

    def missed(self) -> list[Problem]:
        """The recorded misses that are still to be tuned, on any device, the most frequent first."""
        still_open = select(tables.results.c.shape_id).where(tables.results.c.missed)
        query = rows.PROBLEMS.where(shapes.c.id.in_(still_open)).order_by(shapes.c.misses.desc(), shapes.c.id)
        return self._read(query, rows.problem)

    def save_model(
        self, name: str, device: Device, fusions: Iterable[tuple[Problem, int]], step_us: float | None = None
    ) -> None:
        """Record a model's fusions, each with its calls in one step, in place of those recorded before.

        `step_us` is the time of the whole tuned step, where it was measured.
        """
        with self._database.writing() as connection:
            calls: dict[int, int] = {}
            for problem, count in fusions:
                shape = _register(connection, problem)["shape_id"]
                calls[shape] = calls.get(shape, 0) + count
            identity = {"name": name, "device_id": _device(connection, device, refresh=False)}
            details = {"step_us": step_us, "updated_at": datetime.now(UTC)}
            model = _upsert(connection, tables.models, identity, details, changing=details).id
            connection.execute(delete(tables.fusions).where(tables.fusions.c.model_id == model))
            if calls:
                entries = [{"model_id": model, "shape_id": shape, "calls": count} for shape, count in calls.items()]
                connection.execute(insert(tables.fusions), entries)

    def delete(self, shape_ids: Sequence[int], *, keep_schedules: bool = False) -> None:
        """Delete shapes with all that is recorded of them, or with `keep_schedules` only their searches and trials."""
        if not shape_ids:
            return
        doomed = searches.c.shape_id if keep_schedules else shapes.c.id
        with self._database.writing() as connection:
            connection.execute(
                delete(doomed.table).where(doomed == bindparam("shape")), [{"shape": i} for i in shape_ids]
            )
            for parent, children in (
                (tables.workloads, shapes.c.workload_id),
                (tables.models, tables.fusions.c.model_id),
            ):
                connection.execute(delete(parent).where(~exists().where(children == parent.c.id)))

    def _read(self, query: Any, convert: Callable[[Row[Any]], T], parameters: dict[str, Any] | None = None) -> list[T]:
        with self._database.reading() as connection:
            found = [] if connection is None else connection.execute(query, parameters).all()
        return list(rows.sound(found, convert))


def _offer(connection: Connection, problem: Problem, best: Best, beats: Best | None, replace: bool) -> bool:
    identity = _register(connection, problem)
    if not replace and not _gives_way(connection, problem, best, beats):
        return False
    details = rows.values(best) | matching.places(problem.signature) | {"updated_at": datetime.now(UTC)}
    connection.execute(delete(schedules).where(schedules.c.shape_id == identity["shape_id"]))
    connection.execute(insert(schedules), identity | details)
    return True


def _register(connection: Connection, problem: Problem, refresh: bool = True) -> dict[str, int]:
    """The ids of a problem's workload, device and shape. `refresh` brings what is not in their keys up to date."""
    graph = rows.encode(graph_to_json(problem.graph))
    workload = _upsert(connection, tables.workloads, {"key": problem.graph.key}, {"graph": graph}, {})
    parents = {"workload_id": workload.id, "device_id": _device(connection, problem.device, refresh)}
    details = {
        "name": problem.name,
        "label": problem.label,
        "signature": rows.encode(problem.signature.to_json()),
        "graph": None if graph == workload.graph else graph,
    }
    if problem.arguments is not None:
        details["arguments"] = rows.encode(problem.arguments)
    identity = parents | {"key": rows.signature_key(problem.signature)}
    return parents | {"shape_id": _upsert(connection, shapes, identity, details, details if refresh else {}).id}


def _device(connection: Connection, device: Device, refresh: bool) -> int:
    identity = {"name": device.name, "target": device.target}
    details = {"description": rows.encode(asdict(device))}
    return int(_upsert(connection, tables.devices, identity, details, details if refresh else {}).id)


def _upsert(
    connection: Connection,
    table: Table,
    identity: dict[str, Any],
    details: dict[str, Any],
    changing: dict[str, Any],
) -> Row[Any]:
    """The row with this identity, made if need be. An existing one takes the values in `changing`."""
    row = connection.execute(select(table).filter_by(**identity)).first()
    if row is None:
        return connection.execute(insert(table).returning(table), identity | details).one()
    if any(getattr(row, column) != value for column, value in changing.items()):
        connection.execute(update(table).where(table.c.id == row.id).values(changing))
    return row


def _gives_way(connection: Connection, problem: Problem, best: Best, beats: Best | None) -> bool:
    """Whether the stored schedule is missing, damaged, beaten side by side, or slower than `best`."""
    try:
        stored = matching.exact(connection, problem.graph.key, problem.signature, problem.device)
    except StoreError:
        return True
    if stored is None or (beats is not None and rows.encode(beats.steps) == rows.encode(stored.best.steps)):
        return True
    return best.time_us is not None and stored.best.time_us is not None and best.time_us < stored.best.time_us


def _key(problem: Problem) -> dict[str, Any]:
    return matching.key(problem.graph.key, problem.signature, problem.device)
