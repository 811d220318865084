"""Transactions on SQLite and PostgreSQL that wait a bounded time and fail with one kind of error."""

from __future__ import annotations

import math
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, Engine, NullPool, create_engine, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from autofuse.store.errors import StoreError
from autofuse.store.location import Location
from autofuse.store.tables import REVISION, VERSION_TABLE

_WRITER_LOCK = int.from_bytes(b"autofuse")
_CONNECT_TIMEOUT_S = 5

_REMEDIES = {
    "locked": "Another program is holding it; try again when that has finished.",
    "lock timeout": "Another program is holding it; try again when that has finished.",
    "readonly": "Make the file and its folder writable, or choose another database.",
    "read-only": "Connect to a server and as a role that may write.",
    "not a database": "Move the file aside, or choose another database.",
    "malformed": "Restore it from a backup, move it aside, or choose another database.",
}


def _cause(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):  # SQLite's message quotes the damaged bytes, and Python chokes on it
        message = error.object.decode(errors="backslashreplace")
    else:
        message = str(error.orig if isinstance(error, DBAPIError) else error)
    return message.strip().partition("\n")[0]


class Database:
    """A database whose schema is checked at the start of every transaction.

    Writers take turns, on PostgreSQL as on SQLite, so whatever one of them reads stays true until it commits.
    Each transaction has a connection of its own. That makes it safe across threads and `fork`, and a server that
    has stopped answering meets the connection timeout and not a pooled socket.
    """

    def __init__(self, location: Location, timeout_s: float) -> None:
        self.location = location
        self._timeout_s = timeout_s
        self._engine = self._server_engine() if location.path is None else self._file_engine(location.path)

    @contextmanager
    def reading(self) -> Iterator[Connection | None]:
        """A read-only transaction, or None where nothing was ever stored. It creates nothing."""
        if self.location.absent:
            yield None
            return
        with self.transaction(write=False) as connection:
            revision = self._revision(connection)
            if revision in (None, REVISION):
                yield connection if revision else None
                return
        self.prepare()
        with self.transaction(write=False) as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction on a database that `prepare` has seen."""
        with self.transaction(write=True) as connection:
            if self._revision(connection) != REVISION:
                raise self.refusal("it was emptied or replaced while in use. Run the command again.")
            yield connection

    def prepare(self, verify: bool = False) -> None:
        """Create or migrate the database, in one transaction. `verify` first proves it undamaged and writable."""
        if (path := self.location.path) is not None and self.location.absent:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                # Only SQLite may open the file: closing any other descriptor would drop this process's locks on it.
                sqlite3.connect(path).close()
            except (OSError, sqlite3.Error) as error:
                raise self.refusal(f"{error}. Choose a folder that you may write to.") from None
        if verify and path is not None:
            with self.transaction(write=False) as connection:
                if connection.scalar(text("PRAGMA quick_check(1)")) != "ok":
                    raise self.refusal(f"the file is malformed. {_REMEDIES['malformed']}")
        # SQLite migrates a table by dropping and rebuilding it, which must not cascade to its children.
        with self.transaction(write=True, cascade=False) as connection:
            if self._revision(connection) != REVISION:
                from autofuse.store.migrate import upgrade  # Alembic is slow to import and rarely needed

                upgrade(connection)
            elif verify:
                connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = version_num"))
                connection.rollback()

    def refusal(self, reason: str) -> StoreError:
        return StoreError(f"Cannot use the database {self.location}: {reason}")

    @contextmanager
    def transaction(self, write: bool, cascade: bool = True) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                for statement in self._opening(write, cascade):
                    connection.exec_driver_sql(statement)
                yield connection
        except (SQLAlchemyError, UnicodeError) as error:
            cause = _cause(error)
            remedy = next((remedy for sign, remedy in _REMEDIES.items() if sign in cause), "Check --db or AUTOFUSE_DB.")
            # The driver's own exception is dropped because it may quote the password.
            raise self.refusal(f"{self.location.redact(cause)[:300].rstrip('.')}. {remedy}") from None

    def _opening(self, write: bool, cascade: bool) -> list[str]:
        if self.location.path is None:
            limit = f"SET LOCAL lock_timeout = {int(self._timeout_s * 1000)}"
            if not write:
                return ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY", limit]
            return [
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",  # to see what the lock's last holder wrote
                limit,
                "SET LOCAL idle_in_transaction_session_timeout = '15s'",  # a frozen writer must not hold up the rest
                f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})",
            ]
        if not write:
            return ["PRAGMA query_only = ON", "BEGIN"]
        # A writer that began as a reader could not wait for the lock: SQLite would fail it at once.
        return [f"PRAGMA foreign_keys = {int(cascade)}", "BEGIN IMMEDIATE"]

    def _revision(self, connection: Connection) -> str | None:
        if not inspect(connection).has_table(VERSION_TABLE):
            return None
        revision: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
        if revision is not None and not (str(revision).isdigit() and int(revision) <= int(REVISION)):
            raise self.refusal(
                f"a newer autofuse wrote it (schema {revision!r}; this one knows up to {REVISION!r}). "
                "Upgrade autofuse, or choose another database."
            )
        return revision

    def _file_engine(self, path: Path) -> Engine:
        # The journal stays in SQLite's default mode. WAL would fail on network file systems and in read-only folders.
        # "rw" never creates the file, falls back to read-only, and lets a reader undo a killed writer's transaction.
        def connect() -> sqlite3.Connection:
            connection = sqlite3.connect(f"{path.as_uri()}?mode=rw", self._timeout_s, isolation_level=None, uri=True)
            connection.create_function("ln", 1, math.log)  # not in every build of SQLite
            connection.text_factory = lambda data: data.decode(errors="replace")  # spoils one row, not the query
            return connection

        return create_engine("sqlite://", creator=connect, poolclass=NullPool)

    def _server_engine(self) -> Engine:
        expected = "give a file's path, sqlite:///path or postgresql://user:password@host:port/name."
        try:
            url = make_url(self.location.url)
        except (ArgumentError, ValueError):
            raise self.refusal(expected) from None
        if url.get_backend_name() not in ("postgres", "postgresql"):
            raise self.refusal(expected)
        if self.location.url.count("@") > 1:
            # Part of the password would be taken for the host, and sent to a name server.
            raise self.refusal("write an @ inside a user name or password as %40.")
        limits = {
            "connect_timeout": str(min(math.ceil(self._timeout_s), _CONNECT_TIMEOUT_S)),
            "tcp_user_timeout": str(int(self._timeout_s * 1000)),
            "keepalives_idle": str(math.ceil(self._timeout_s)),
        }
        try:
            return create_engine(
                url.set(drivername="postgresql+psycopg", query=limits | dict(url.query)), poolclass=NullPool
            )
        except ImportError:
            raise self.refusal(
                'PostgreSQL needs an extra. In the autofuse checkout, run: pip install ".[postgres]"'
            ) from None
        except ArgumentError:
            raise self.refusal(expected) from None
