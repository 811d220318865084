"""What a call finds, and that the work does not grow with the database."""

import random
import subprocess
import sys
from dataclasses import replace

from autofuse.ir.device import H100
from autofuse.store import matching, neighbours
from autofuse.store.store import Store
from tests.store.samples import best, connected, look_up, problem


def shapes_of(matches):
    return [match.signature.layouts[0].shape for match in matches]


def test_the_exact_record_comes_first_and_then_the_nearest(any_database):
    Store(any_database).offer_all([(problem(rows), best(rows)) for rows in (1, 64, 100, 4096)])

    found = look_up(any_database, problem(64))
    assert [(match.best.time_us, match.exact) for match in found] == [
        (64, True),
        (100, False),
        (1, False),
        (4096, False),
    ]
    assert shapes_of(look_up(any_database, problem(2000)))[0] == (4096, 256)


def test_other_graphs_and_devices_are_never_near(any_database):
    store = Store(any_database)
    store.offer(problem(reducer="sum"), best())
    store.offer(problem(device=replace(H100, name="NVIDIA A100")), best())
    assert look_up(any_database, problem()) == store.nearest(problem()) == []


def test_row_length_and_memory_order_count_for_more_than_batch_size():
    store = Store()
    others = [problem(64, 512), problem(65, 256, order=(1, 0)), problem(512, 256)]
    store.offer_all([(other, best()) for other in others])
    assert shapes_of(store.nearest(problem(64, 256))) == [(512, 256), (64, 512), (65, 256)]


def test_nearest_among_many_is_close_to_an_exhaustive_search(private_database):
    rng = random.Random(0)

    def drawn():
        return problem(round(2 ** rng.uniform(0, 16)), 8 * round(2 ** rng.uniform(0, 12)))

    stored = [drawn() for _ in range(600)]
    store = Store()
    store.offer_all([(each, best()) for each in stored])

    excess = []
    for wanted in (drawn() for _ in range(30)):
        distances = [neighbours.distance(wanted.signature, s.signature) for s in stored if s != wanted]
        excess.append(neighbours.distance(wanted.signature, store.nearest(wanted)[0].signature) - min(distances))
    assert sum(gap == 0 for gap in excess) >= 24
    assert max(excess) < 1


def test_look_ups_only_search_indexes(private_database):
    Store().offer(problem(), best())
    parameters = matching.key("key", problem().signature, H100) | matching.places(problem().signature)
    with connected(private_database) as connection:
        for query in (matching.EXACT, matching.NEARBY):
            compiled = query.compile(connection)
            values = tuple(compiled.construct_params(parameters)[name] for name in compiled.positiontup)
            plan = [row.detail for row in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {compiled}", values)]
            assert any(step.startswith("SEARCH af_schedules") for step in plan)
            assert not [step for step in plan if step.startswith("SCAN af_") or "ORDER BY" in step]


def test_a_look_up_creates_nothing_and_without_a_database_loads_no_sqlalchemy(private_database, monkeypatch):
    monkeypatch.setenv("AUTOFUSE_DB", str(private_database.parent / "folder" / "new.db"))
    script = """
import sys
from autofuse.ir.device import H100
from autofuse.ir.signature import Signature
from autofuse.store.lookup import finder
assert list(finder().matches("key", Signature(()), H100)) == []
assert "sqlalchemy" not in sys.modules
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)
    assert list(private_database.parent.iterdir()) == []


def test_a_look_up_leaves_an_empty_server_empty(postgres_url):
    assert look_up(postgres_url, problem()) == []
    with connected(postgres_url) as connection:
        assert connection.exec_driver_sql("SELECT * FROM pg_tables WHERE schemaname = 'public'").all() == []
