"""The database as a call sees it: it answers quickly or not at all, and never raises."""

from __future__ import annotations

import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import cache, cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from autofuse.store.errors import StoreError, StoreWarning
from autofuse.store.location import Address, Location
from autofuse.store.records import Match, Problem

if TYPE_CHECKING:
    from autofuse.ir.device import Device
    from autofuse.ir.signature import Signature
    from autofuse.store.database import Database

T = TypeVar("T")

_TIMEOUT_S = 2.0
_DEADLINE_S = 5.0
_PAUSE_S = 60.0  # after a failure, so that a run of new shapes does not wait out one timeout each
_NEAREST = 4
_CONSEQUENCES = {"read": "Running default schedules.", "write": "Missed shapes are not being recorded."}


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
        for exact in (True, False):
            if not self.location.absent:
                yield from self._attempt("read", partial(self._read, graph_key, signature, device, exact)) or ()

    def record_miss(self, problem: Problem) -> None:
        """Note that a call found no exact record. Unlike a look-up, this creates the database."""
        from autofuse.store.store import Store

        self._attempt("write", lambda: Store(self.location, timeout_s=_TIMEOUT_S, verify=False).record_miss(problem))

    def report_damage(self, error: Exception) -> None:
        """Warn, once, of a record that cannot be decoded or replayed."""
        self._warn("record", f"Ignoring a record of the database {self.location}: {error} Tune it again to replace it.")

    def _read(self, graph_key: str, signature: Signature, device: Device, exact: bool) -> list[Match]:
        from autofuse.store import matching

        with self._database.reading() as connection:
            if connection is None:
                return []
            if not exact:
                found = matching.nearest(connection, graph_key, signature, device, self.report_damage)
                return list(islice(found, _NEAREST))
            try:
                match = matching.exact(connection, graph_key, signature, device)
            except StoreError as damage:
                self.report_damage(damage)
                return []
            return [match] if match else []

    @cached_property
    def _database(self) -> Database:
        from autofuse.store.database import Database

        return Database(self.location, _TIMEOUT_S)

    def _attempt(self, access: str, action: Callable[[], T]) -> T | None:
        if time.monotonic() < self._paused_until[access]:
            return None
        try:
            return action() if self.location.path else self._before_deadline(action)
        except StoreError as error:
            self._paused_until[access] = time.monotonic() + _PAUSE_S
            self._warn(access, f"{error} {_CONSEQUENCES[access]}")
            return None

    def _before_deadline(self, action: Callable[[], T]) -> T:
        """No timeout of the driver's covers a stalled name server, or a server that logs in and then goes silent."""
        database, answer = self._database, Future[T]()  # the driver is imported before the clock starts

        def work() -> None:
            try:
                answer.set_result(action())
            except Exception as error:
                answer.set_exception(error)

        # Not an executor's thread, which the interpreter would wait for at exit.
        threading.Thread(target=work, name="autofuse look-up", daemon=True).start()
        try:
            return answer.result(_DEADLINE_S)
        except TimeoutError:
            raise database.refusal(f"no answer within {_DEADLINE_S:g} s. Check the server.") from None

    def _warn(self, kind: str, message: str) -> None:
        mine = object()
        if self._warned.setdefault(kind, mine) is mine:  # atomic, where a lock could be left held by `fork`
            warnings.warn(message, StoreWarning, stacklevel=2)
