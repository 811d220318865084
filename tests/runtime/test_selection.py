"""Which schedule a call runs, whatever state the database is in."""

import sqlite3
import warnings
from contextlib import closing

import pytest

import autofuse as af
from autofuse.errors import CompileError
from autofuse.runtime import kernels
from autofuse.store.errors import StoreWarning
from tests.runtime.functions import assert_close, axpy, normal, run_python, softmax


def store_split(function, x, factor):
    schedule = function.schedule(x)
    schedule.split("j", factor)
    schedule.store()


def sql(database, statement):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement).fetchall()


def test_exact_then_nearest_then_default(private_database):
    function, x = af.jit(softmax), normal(6, 40)
    function(x)
    assert function.lookup(x).origin == "default"
    assert not private_database.exists()
    store_split(function, x, 5)
    store_split(function, normal(600, 40), 8)
    exact, nearest = function.lookup(x), function.lookup(x[:5])
    assert (exact.origin, nearest.origin) == ("exact", "nearest")
    assert exact.schedule.steps == nearest.schedule.steps == [("split", ("j", 5), 0)]
    assert function.lookup(x.astype("float64")).origin == "default"
    assert_close(function(x[:5]), softmax(x[:5]))


def test_a_record_that_is_illegal_here_is_passed_over():
    function, x = af.jit(softmax), normal(6, 64)
    schedule = function.schedule(x, target="cuda")
    schedule.vectorize(schedule.split("j", 4)[1])
    schedule.store()
    assert function.lookup(af.spec((9, 64), "f32"), target=schedule.device).origin == "nearest"
    assert function.lookup(af.spec((6, 63), "f32"), target=schedule.device).origin == "default"
    assert function.lookup(x).origin == "default"


def test_a_new_process_finds_the_record_under_another_name():
    store_split(af.jit(lambda y: softmax(y)), normal(6, 40), 5)
    printed = run_python("""
        import sys, autofuse as af
        from tests.runtime.functions import assert_close, normal, softmax
        function, x = af.jit(softmax), normal(6, 40)
        assert_close(function(x), softmax(x))
        print(function.lookup(x).origin, "ray" in sys.modules, "optuna" in sys.modules)
    """)
    assert printed.split() == ["exact", "False", "False"]


def call_twice_with_one_warning():
    function = af.jit(softmax)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for x in (normal(6, 40), normal(7, 40)):
            assert_close(function(x), softmax(x))
            assert function.lookup(x).origin == "default"
    assert [warning.category for warning in caught] == [StoreWarning]


def test_a_corrupt_database(private_database):
    private_database.write_bytes(b"not a database" * 100)
    call_twice_with_one_warning()
    assert private_database.read_bytes() == b"not a database" * 100


@pytest.mark.parametrize(
    "steps", ["{", "[]", '{"format": 1, "steps": [["split", ["j", "x"], 0]]}', '{"format": 9, "steps": []}']
)
def test_a_bad_row(private_database, steps):
    store_split(af.jit(softmax), normal(6, 40), 5)
    sql(private_database, f"UPDATE af_schedules SET steps = '{steps}'")
    call_twice_with_one_warning()


def test_a_stored_schedule_that_the_compiler_rejects(monkeypatch):
    function, x = af.jit(softmax), normal(6, 41)
    store_split(function, x, 13)
    rejected, compile_program = function.lookup(x).source, kernels.compile_program

    def rejecting(program, device):
        if program.source == rejected:
            raise CompileError("internal compiler error")
        return compile_program(program, device)

    monkeypatch.setattr(kernels, "compile_program", rejecting)
    with pytest.warns(StoreWarning, match="internal compiler error"):
        assert_close(function(x), softmax(x))


def test_missed_shapes_are_recorded_only_when_asked(private_database, monkeypatch):
    from autofuse.store.store import Store

    function, x = af.jit(axpy), normal(30)
    function.schedule(x, x, 0.5).store()
    function(x[:7], x[:7], 0.5)
    monkeypatch.setenv("AUTOFUSE_RECORD_MISSES", "1")
    for n in (30, 12, 12, 20):
        function(x[:n], x[:n], 0.25)
    function.lookup(x[:9], x[:9], 0.5)
    missed = [(m.name, m.signature.layouts[0].shape, m.arguments) for m in Store(private_database).missed()]
    assert sorted(missed) == [("axpy", (n,), [None, None, 0.25]) for n in (12, 20)]
