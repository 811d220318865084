"""Small records for tests of the database, and plain SQL for looking behind its interface."""

from contextlib import contextmanager
from functools import cache

from sqlalchemy import NullPool, create_engine, make_url, text

from autofuse.ir.builder import Builder
from autofuse.ir.device import H100
from autofuse.ir.dtypes import DType
from autofuse.ir.graph import Output
from autofuse.ir.signature import Layout, Signature
from autofuse.store.location import Location
from autofuse.store.lookup import Finder
from autofuse.store.records import Best, Problem, Status, Trial


@cache
def centring(reducer="max"):
    builder = Builder()
    x = builder.input(DType.FLOAT32, (8, 16))
    return builder.finish([Output(builder.apply("subtract", x, builder.reduce(reducer, x, [1], keepdims=True)))])


def problem(rows=64, columns=256, *, name="centre", reducer="max", device=H100, order=None, arguments=None):
    return Problem(name, centring(reducer), Signature((Layout.dense((rows, columns), order),)), device, arguments)


def best(time_us=10.0, mark=None, version="1"):
    """A record whose steps tell it from others. The database does not look inside steps."""
    return Best([["mark", mark or time_us]], version, {"threads": 128}, time_us, 20.0, 8.0, 131072)


def trial(time_us=10.0, **details):
    return Trial({"threads": 128, "stage": True}, Status.OK, time_us, **details)


def look_up(finder_or_address, wanted):
    finder = finder_or_address if isinstance(finder_or_address, Finder) else Finder(Location.resolve(finder_or_address))
    return list(finder.matches(wanted.graph.key, wanted.signature, wanted.device))


@contextmanager
def connected(address):
    address = str(address)
    url = make_url(address).set(drivername="postgresql+psycopg") if "://" in address else f"sqlite:///{address}"
    with create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT").connect() as connection:
        yield connection


def sql(address, statement, **parameters):
    with connected(address) as connection:
        result = connection.execute(text(statement), parameters)
        return result.all() if result.returns_rows else None
