"""The store's contract, the same on SQLite and PostgreSQL."""

import json
import math
import subprocess
import sys
from dataclasses import replace

import pytest

from autofuse.ir.builder import Builder
from autofuse.ir.device import H100, Device
from autofuse.ir.dtypes import DType
from autofuse.ir.graph import Output
from autofuse.ir.signature import Layout, Signature
from autofuse.store.catalog import Catalog, Selection
from autofuse.store.errors import MissingRecordError, StoreError
from autofuse.store.location import Location
from autofuse.store.lookup import Finder
from autofuse.store.records import Best, Status, Trial
from autofuse.store.store import Store
from autofuse.tuner.problem import State
from tests.store.samples import best, look_up, problem, sql, trial

CPU = Device("cpu", "Some CPU")


@pytest.fixture
def store(any_database):
    return Store(any_database)


@pytest.fixture
def catalog(any_database):
    return Catalog(any_database)


def test_the_key_is_structure_layout_and_device_but_not_the_name(store):
    store.offer(problem(), best())
    misaligned = Signature((Layout((64, 256), (256, 1), alignment=4),))

    assert store.best(problem(name="renamed")) == best()
    assert store.best(problem(rows=65)) is None
    assert store.best(problem(order=(1, 0))) is None
    assert store.best(replace(problem(), signature=misaligned)) is None
    assert store.best(problem(reducer="sum")) is None
    assert store.best(problem(device=replace(H100, name="NVIDIA H200"))) is None


def test_functions_that_share_a_graph_keep_their_names(store, catalog):
    store.offer_all([(problem(8, name="short"), best()), (problem(4096, name="long"), best())])
    assert [(r.workload, r.workload_id) for r in catalog.results(Selection(), "id")] == [("short", 1), ("long", 1)]
    assert catalog.problem(1).name == "short"


def test_a_slower_schedule_never_replaces_a_faster_one(store):
    assert store.offer(problem(), best(10.0))
    assert not store.offer(problem(), best(11.0))
    assert not store.offer(problem(), best(10.0, mark="a tie"))
    assert not store.offer(problem(), best(None, mark="untimed"))
    assert store.best(problem()) == best(10.0)
    assert store.offer(problem(), best(9.0))
    assert store.best(problem()) == best(9.0)


def test_winning_side_by_side_overrides_only_the_schedule_that_was_beaten(store):
    store.offer(problem(), best(10.0))
    assert store.offer(problem(), best(12.0), beats=best(10.0))

    store.offer(problem(), best(5.0))  # another tuner, meanwhile
    assert not store.offer(problem(), best(11.0), beats=best(12.0))
    assert store.best(problem()) == best(5.0)


def test_a_hand_schedule_can_replace_any(store):
    by_hand = Best([["split", 4]], "1")
    store.offer(problem(), best())
    assert store.offer(problem(), by_hand, replace=True)
    assert store.best(problem()) == by_hand


@pytest.mark.parametrize("time_us", [0, -1.0, math.nan, math.inf, "3"])
def test_a_time_that_could_win_wrongly_is_refused(time_us):
    with pytest.raises(ValueError, match="positive time"):
        best(time_us)


def test_a_failed_trial_has_no_time():
    with pytest.raises(ValueError, match="exactly when"):
        Trial({}, Status.WRONG, 1.0)


def test_a_search_resumes_from_the_trials_of_its_compiler_version(store):
    failed = Trial({"threads": 64}, Status.CRASHED, error="illegal address", elapsed_s=0.5)
    store.add_trials(store.begin_search(problem(), "old"), [trial(3.0)], 1.0, "budget")
    search = store.begin_search(problem(), "new", budget_s=10.0)
    store.add_trials(search, [trial(5.0, steps=[["split", 4]], digest="ab"), failed], 1.0)
    store.add_trials(search, [trial(4.0)], 2.0)

    assert store.trials(problem(), "new") == [trial(5.0, steps=[["split", 4]], digest="ab"), failed, trial(4.0)]
    assert [(s.trials, s.seconds, s.budget_s, s.outcome) for s in store.searches(problem())] == [
        (1, 1.0, None, "budget"),
        (3, 2.0, 10.0, None),
    ]


def test_candidates_dropped_before_compiling_are_kept_but_not_counted(store, catalog):
    store.add_trials(store.begin_search(problem(), "1"), [trial(), Trial({}, Status.DUPLICATE)], 1.0)
    assert (catalog.result(1).trials, len(catalog.trials(1))) == (1, 2)


def test_a_label_counts_repeats_and_names_what_is_unusual():
    builder = Builder()
    graph = builder.finish([Output(builder.input(DType.FLOAT16, (4, 8))) for _ in range(4)])
    plain, turned, odd = Layout.dense((4, 8)), Layout((4, 8), (1, 4)), Layout((4, 8), (9, 1), alignment=2)
    assert replace(problem(), graph=graph, signature=Signature((plain, plain, turned, odd))).label == (
        "2 × float16[4, 8], float16[4, 8] order [1, 0], float16[4, 8] strides [9, 1] aligned 2"
    )


def test_any_text_is_kept_as_text(store, catalog):
    name = "é'); DROP TABLE af_shapes; -- 100% :x"
    search = store.begin_search(problem(name=name), "1")
    store.add_trials(search, [Trial({}, Status.COMPILE_ERROR, error="nul \0 and \udcff")], 1.0)

    assert [result.workload for result in catalog.results(Selection([name]))] == [name]
    assert [result.workload for result in catalog.results(Selection(["é')*100% :x"]))] == [name]
    assert store.trials(problem(), "1")[0].error == r"nul \x00 and \udcff"


def test_each_shape_keeps_the_guards_it_was_traced_with(store, catalog):
    def traced_at(size):
        builder = Builder()
        x = builder.input(DType.FLOAT32, (size,))
        builder.sizes.less(x.shape[0], 100)
        graph = builder.finish([Output(builder.apply("negative", x))])
        return replace(problem(), graph=graph, signature=Signature((Layout.dense((size,)),)))

    small, large = traced_at(10), traced_at(1000)
    assert small.graph.key == large.graph.key
    store.record_miss(small)
    store.record_miss(large)
    assert [missed.graph.guards for missed in store.missed()] == [small.graph.guards, large.graph.guards]


def test_a_miss_stays_open_until_its_search_ends(store, any_database):
    finder = Finder(Location.resolve(any_database))
    for missed in (problem(8), problem(16, arguments=[[0, 1]]), problem(16)):
        finder.record_miss(missed)
    store.offer(problem(32), best())

    assert [(m.signature, m.arguments) for m in store.missed()] == [
        (problem(16).signature, [[0, 1]]),
        (problem(8).signature, None),
    ]
    search = store.begin_search(problem(16), "1")
    store.offer(problem(16), best())
    assert len(store.missed()) == 2
    for outcome in (State.INTERRUPTED, State.FAILED):
        store.add_trials(search, [], 1.0, outcome)
        assert len(store.missed()) == 2
    store.add_trials(search, [], 1.0, State.BUDGET)
    assert [missed.signature for missed in store.missed()] == [problem(8).signature]
    assert not any(match.exact for match in look_up(finder, problem(8)))


def test_a_model_ranks_its_fusions_by_their_time_in_a_step(store, catalog):
    rare, frequent, untuned = problem(8), problem(16), problem(32)
    store.offer(rare, best(10.0))
    store.offer(frequent, best(2.0))
    store.save_model("net", H100, [(problem(4), 1)])
    store.save_model("net", H100, [(rare, 1), (frequent, 4), (untuned, 1), (frequent, 2)], step_us=50.0)

    [listed] = catalog.models()
    model, fusions = catalog.model(listed.id)
    assert (model.name, model.step_us, model.fusions, model.fused_us) == ("net", 50.0, 3, 22.0)
    assert [(result.time_us, calls) for result, calls in fusions] == [(2.0, 6), (10.0, 1), (None, 1)]


def test_results_come_with_the_most_headroom_first_and_can_be_narrowed(store, catalog, monkeypatch):
    monkeypatch.setattr("autofuse.store.catalog.compiler_version", lambda: "1")
    store.offer(problem(8, name="centre"), best(10.0))
    store.offer(problem(8, name="total", reducer="sum", device=CPU), best(40.0, version="0"))
    store.record_miss(problem(16))

    def ids(**selection):
        return [result.shape_id for result in catalog.results(Selection(**selection))]

    assert ids() == [2, 1, 3]
    assert ids(stale=True) == ids(device="cpu") == ids(names=["t*"]) == ids(names=["2"]) == [2]
    assert ids(missed=True) == ids(search="CENT [16,") == [3]
    assert ids(device="h100") == [1, 3]
    assert ids(names=["9" * 30]) == ids(search="%") == ids(names=["T*"]) == []
    totals = catalog.totals(Selection())
    assert (totals.shapes, totals.workloads, totals.stale, totals.missed) == (3, 2, 1, 1)
    assert (totals.gain, totals.copy_share) == pytest.approx((1.0, 0.4))


def test_deleting_a_shape_takes_its_records_and_no_others(store, catalog, any_database):
    for each in (problem(8), problem(16), problem(8, reducer="sum")):
        search = store.begin_search(each, "1")
        store.add_trials(search, [trial()], 1.0)
        store.offer(each, best())
    store.save_model("net", H100, [(problem(8, reducer="sum"), 1)])

    store.delete([3])
    store.delete([1], keep_schedules=True)

    assert [(result.shape_id, result.trials) for result in catalog.results(Selection())] == [(1, 0), (2, 1)]
    assert store.best(problem(8)) == best()
    assert catalog.models() == []
    for table in ("af_trials", "af_workloads"):
        assert sql(any_database, f"SELECT count(*) FROM {table}") == [(1,)]
    with pytest.raises(MissingRecordError, match="no shape 3"):
        catalog.problem(3)
    store.begin_search(problem(99), "1")
    with pytest.raises(StoreError, match="deleted while it ran"):
        store.add_trials(search, [trial()], 2.0)


def test_the_views_serve_plain_sql(store, any_database):
    store.add_trials(store.begin_search(problem(), "1"), [trial(10.0), trial(12.0)], 1.0)
    store.offer(problem(), best(10.0))
    store.save_model("net", H100, [(problem(), 3)])

    assert sql(any_database, "SELECT workload, shape, gain, copy_share, gb_per_s, trials FROM autofuse_results") == [
        ("centre", "float32[64, 256]", 2.0, 0.8, pytest.approx(13.1072), 2)
    ]
    [(choices,)] = sql(any_database, "SELECT choices FROM autofuse_trials WHERE time_us = 12")
    assert json.loads(choices) == trial().choices
    assert sql(any_database, "SELECT model, calls, total_us FROM autofuse_fusions") == [("net", 3, 30.0)]


EIGHT_WRITERS = """
import multiprocessing, random, sys
import autofuse.store.migrate
from autofuse.store.store import Store
from tests.store.samples import best, problem, trial

def tune(writer):
    start.wait()
    store = Store(sys.argv[1], timeout_s=120)
    searches = [store.begin_search(problem(rows), "1") for rows in (8, 16)]
    for time in random.Random(writer).sample(range(1 + writer, 81, 8), 10):
        for rows, search in zip((8, 16), searches):
            store.add_trials(search, [trial(float(time))], 1.0)
            store.offer(problem(rows), best(float(time)))
            assert store.best(problem(rows)).time_us <= time

context = multiprocessing.get_context("fork")
start = context.Barrier(8)
writers = [context.Process(target=tune, args=(writer,)) for writer in range(8)]
for process in writers:
    process.start()
for process in writers:
    process.join()
sys.exit(any(process.exitcode for process in writers))
"""


def test_eight_processes_writing_into_one_new_database_lose_nothing(any_database, pytestconfig):
    subprocess.run([sys.executable, "-c", EIGHT_WRITERS, any_database], check=True, cwd=pytestconfig.rootpath)

    store = Store(any_database)
    for rows in (8, 16):
        assert sorted(each.time_us for each in store.trials(problem(rows), "1")) == list(range(1, 81))
        assert sum(search.trials for search in store.searches(problem(rows))) == 80
        assert store.best(problem(rows)) == best(1.0)
