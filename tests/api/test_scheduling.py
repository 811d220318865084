"""A schedule in a user's hands: printed, compiled, run and stored."""

import pytest

import autofuse as af
from tests.runtime.functions import assert_close, normal, softmax

X = normal(6, 64)


def vectorized(function, *args, **options):
    schedule = function.schedule(*args, **options)
    _, lanes = schedule.split("j", 4)
    schedule.vectorize(lanes)
    schedule.bind("i", "grid")
    return schedule


def test_it_prints_its_steps_its_loops_and_its_source():
    schedule = vectorized(af.jit(softmax), X)
    assert str(schedule).startswith("s.split('j', 4)\ns.vectorize('j_i')\ns.bind('i', 'grid')\n# def kernel0")
    assert "for j_o in serial(16):" in schedule.loop_nest()
    assert "#pragma omp parallel" in schedule.source


def test_what_it_prints_replays():
    function = af.jit(softmax)
    schedule, fresh = vectorized(function, X), function.schedule(X)
    exec(str(schedule), {"s": fresh})
    assert fresh.source == schedule.source


def test_a_refused_step_changes_nothing():
    schedule = vectorized(af.jit(softmax), X)
    before = str(schedule), schedule.source
    with pytest.raises(af.ScheduleError):
        schedule.bind("j_o", "grid")
    assert (str(schedule), schedule.source) == before


def test_a_compiled_schedule_is_a_snapshot_that_is_proved_again_for_other_shapes():
    schedule = vectorized(af.jit(softmax), X)
    compiled = schedule.compile()
    schedule.unroll("j_o")
    assert compiled.source != schedule.source
    for x in (X, X[:4, :32]):
        assert_close(compiled(x), softmax(x))
    with pytest.raises(af.ScheduleError, match="another graph"):
        compiled(X.astype("float64"))


def test_cuda_is_scheduled_and_compiled_without_a_gpu():
    compiled = vectorized(af.jit(softmax), af.spec(X.shape, "bf16"), target="cuda").compile()
    assert "__global__" in compiled.source
    assert compiled.usage["kernel0"].registers > 0
    with pytest.raises(af.ScheduleError, match="is for 'cuda'"):
        compiled(X)


def test_storing_takes_effect_at_once_and_replaces_the_record():
    function = af.jit(softmax)
    function(X)
    for schedule in (vectorized(function, X), function.schedule(X)):
        schedule.store()
        found = function.lookup(X)
        assert (found.origin, found.source, found.time_us) == ("exact", schedule.source, None)
        assert_close(function(X), softmax(X))


def test_a_looked_up_schedule_is_a_copy_to_edit_and_store():
    function = af.jit(softmax)
    vectorized(function, X).store()
    before, schedule = function.lookup(X).source, function.lookup(X).schedule
    schedule.unroll("j_o")
    assert function.lookup(X).source == before != schedule.source
    schedule.store()
    assert function.lookup(X).source == schedule.source


def test_storing_in_another_database(tmp_path, private_database):
    vectorized(af.jit(softmax), X).store(tmp_path / "other.db")
    assert (tmp_path / "other.db").exists()
    assert not private_database.exists()
