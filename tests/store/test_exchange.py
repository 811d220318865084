import json

import pytest

from autofuse.store import exchange
from autofuse.store.catalog import Catalog, Selection
from autofuse.store.errors import StoreError
from autofuse.store.store import Store
from tests.store.samples import best, problem

RECORDS = [
    (problem(16, arguments=[[0, 1]]), best(2.0)),
    (problem(8), best(1.0)),
    (problem(name="é", reducer="sum", order=(1, 0)), best(None, mark="by hand")),
]


def test_records_cross_a_database_unchanged_whatever_their_order(any_database):
    text = exchange.dumps(RECORDS)
    assert Store(any_database).offer_all(exchange.loads(text.encode(), "file")) == 3
    assert exchange.dumps(reversed(Catalog(any_database).schedules(Selection()).values())) == text


def test_importing_keeps_the_faster_schedule(any_database):
    store = Store(any_database)
    store.offer_all([(problem(8), best(0.5)), (problem(16), best(5.0))])
    assert store.offer_all(exchange.loads(exchange.dumps(RECORDS[:2]).encode(), "file")) == 1
    assert (store.best(problem(8)), store.best(problem(16))) == (best(0.5), best(2.0))


def test_an_editor_may_add_a_byte_order_mark_and_crlf():
    content = exchange.dumps(RECORDS).replace("\n", "\r\n").encode("utf-8-sig")
    assert len(exchange.loads(content, "file")) == 3


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "not JSON"),
        (b"\xff\xfe\xfd", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"[]", "no autofuse schedules"),
        (b'{"format": "autofuse-schedules", "version": 2}', "Upgrade autofuse"),
        (b'{"format": "autofuse-schedules", "version": 1}', "damaged"),
    ],
    ids=range(6),
)
def test_other_files_are_refused(content, reason):
    with pytest.raises(StoreError, match=reason):
        exchange.loads(content, "file")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda workload: workload.update(name=None),
        lambda workload: workload["graph"]["nodes"][-1].update(op="__import__('os')"),
        lambda workload: workload["schedules"][0]["best"].update(time_us=0),
        lambda workload: workload["schedules"][0]["device"].update(processors="1; exit(1)"),
        lambda workload: workload["schedules"][0]["signature"]["layouts"][0].update(shape=[8]),
        lambda workload: workload["schedules"][0]["signature"]["layouts"][0].update(strides=[1]),
    ],
)
def test_one_bad_record_refuses_the_whole_file_and_is_named(spoil):
    document = json.loads(exchange.dumps(RECORDS))
    spoil(document["workloads"][1])
    with pytest.raises(StoreError, match=r"Workload 2 of tuned\.json is damaged"):
        exchange.loads(json.dumps(document).encode(), "tuned.json")
