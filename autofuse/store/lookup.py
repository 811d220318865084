"""The database as a call sees it: it answers quickly or not at all, and never raises."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from itertools import islice
from typing import TYPE_CHECKING

from autofuse.store.errors import StoreError, StoreWarning
from autofuse.store.location import Address, Location
from autofuse.store.records import Match, Problem

if TYPE_CHECKING:
    from autofuse.ir.device import Device
    from autofuse.ir.signature import Signature
    from autofuse.store.database import Database

_TIMEOUT_S = 2.0
_PAUSE_S = 60.0  # after a failure, so that a run of new shapes does not wait out one timeout each
_NEAREST = 4


def finder(address: Address = None) -> Finder:
    """The process's one Finder for a database; by default the one that AUTOFUSE_DB names now."""
    return _finder_at(Location.resolve(address))


@cache
def _finder_at(location: Location) -> Finder:
    return Finder(location)


class Finder:
    """Finds stored schedules. Each kind of trouble gives one StoreWarning. Safe across threads and `fork`.

    SQLAlchemy is imported only once there is a database to read.
    """

    def __init__(self, location: Location) -> None:
        self.location = location
        self._paused_until = {"read": 0.0, "write": 0.0}
        self._warned: dict[str, object] = {}

    def matches(self, graph_key: str, signature: Signature, device: Device) -> Iterator[Match]:
        """The exact record if there is one, then the nearest few. Stopping at the first spares the second query."""
        yield from self._exact(graph_key, signature, device)
        yield from self._nearest(graph_key, signature, device)

    def record_miss(self, problem: Problem) -> None:
        """Note that a call found no exact record. Unlike a look-up, this creates the database."""
        if self._is_due("write"):
            from autofuse.store.store import Store

            with self._surviving("write", "Missed shapes are not being recorded."):
                Store(self.location, timeout_s=_TIMEOUT_S, verify=False).record_miss(problem)

    def report_damage(self, error: Exception) -> None:
        """Warn, once, of a record that cannot be decoded or replayed."""
        self._warn("record", f"Ignoring a record of the database {self.location}: {error} Tune it again to replace it.")

    def _exact(self, graph_key: str, signature: Signature, device: Device) -> list[Match]:
        if not self.location.absent and self._is_due("read"):
            from autofuse.store import matching

            with self._surviving("read", "Running default schedules."), self._database.reading() as connection:
                try:
                    if connection and (match := matching.exact(connection, graph_key, signature, device)):
                        return [match]
                except StoreError as damage:
                    self.report_damage(damage)
        return []

    def _nearest(self, graph_key: str, signature: Signature, device: Device) -> list[Match]:
        if not self.location.absent and self._is_due("read"):
            from autofuse.store import matching

            with self._surviving("read", "Running default schedules."), self._database.reading() as connection:
                if connection:
                    found = matching.nearest(connection, graph_key, signature, device, self.report_damage)
                    return list(islice(found, _NEAREST))
        return []

    @cached_property
    def _database(self) -> Database:
        from autofuse.store.database import Database

        return Database(self.location, _TIMEOUT_S)

    def _is_due(self, access: str) -> bool:
        return time.monotonic() >= self._paused_until[access]

    @contextmanager
    def _surviving(self, access: str, consequence: str) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self._paused_until[access] = time.monotonic() + _PAUSE_S
            self._warn(access, f"{error} {consequence}")

    def _warn(self, kind: str, message: str) -> None:
        mine = object()
        if self._warned.setdefault(kind, mine) is mine:  # atomic, where a lock could be left held by `fork`
            warnings.warn(message, StoreWarning, stacklevel=2)
