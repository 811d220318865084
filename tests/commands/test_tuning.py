"""`tune` and `bench` from the command line: which work they choose, and what they refuse."""

import json
from pathlib import Path

import pytest

from autofuse.commands import tuning
from tests.store.samples import sql
from tests.tuner.conftest import own_ray  # noqa: F401

HEADER = "import numpy as np\nimport autofuse as af\n"


def declare(file, **bodies):
    functions = (
        f'@af.workload(af.spec((8, 64), "float32"))\ndef {name}(x):\n    {body}\n' for name, body in bodies.items()
    )
    Path(file).write_text(HEADER + "".join(functions))
    return file


@pytest.fixture
def handed_over(monkeypatch):
    """The names of the problems and of the failures that reach the tuner, which does not run."""
    work = []

    def note_down(problems, settings, as_json, failures, models):
        work.extend([[problem.name for problem in problems], [name for name, _ in failures]])
        return 0

    monkeypatch.setattr(tuning, "run_tune", note_down)
    return work


def test_only_chooses_among_the_workloads_of_all_files(autofuse, handed_over):
    files = declare("a.py", add="return x + 1", other="return -x"), declare("b.py", add_twice="return x + 2")
    autofuse("tune", *files, files[0], "--only", "add*")
    assert handed_over == [["add", "add_twice"], []]


def test_a_failing_file_or_workload_does_not_stop_the_others(autofuse, handed_over):
    Path("broken.py").write_text("1 / 0")
    ran = autofuse("tune", "broken.py", declare("a.py", bad="return np.sort(x)", good="print('traced'); return -x"))
    assert handed_over == [["good"], ["broken.py", "bad"]]
    assert ran.out == ""


@pytest.mark.parametrize(
    ("arguments", "status", "reason"),
    [
        ([], 2, "workload files"),
        (["a.py", "--missed"], 2, "workload files"),
        (["a.py", "--budget", "nan"], 2, "positive"),
        (["a.py", "--trials", "0"], 2, "positive"),
        (["a.py", "missing.py"], 1, "no workload file missing.py"),
        (["."], 1, "folder"),
        (["empty.py"], 1, "@af.workload"),
        (["a.py", "--only", "ad"], 1, "There are: add, bad"),
        (["a.py", "--only", "bad"], 1, "a.py:8"),
    ],
)
def test_a_mistake_gets_a_message_and_makes_no_database(autofuse, private_database, arguments, status, reason):
    declare("a.py", add="return x + 1", bad="return np.sort(x)")
    declare("empty.py")
    ran = autofuse("tune", *arguments)
    assert (ran.status, ran.out) == (status, "")
    assert reason in ran.err
    assert not private_database.exists()


def test_tune_refuses_a_bad_database_and_leaves_it(autofuse, private_database):
    private_database.write_text("not a database\n" * 100)
    ran = autofuse("tune", declare("a.py", add="return x + 1"))
    assert ran.status == 1
    assert ran.err.startswith("error: Cannot use the database")
    assert private_database.read_text() == "not a database\n" * 100


@pytest.mark.usefixtures("own_ray")
def test_bench_fails_exactly_when_a_schedule_is_slower_than_its_record(autofuse, private_database):
    assert "no schedule to time" in autofuse("bench").err
    assert autofuse("tune", declare("a.py", add="return x + 1"), "--target", "cpu", "--trials", 1).status == 0
    lenient = ("--tolerance", 1000, "--json")  # timings on a shared machine are noisy

    ran = autofuse("bench", "--trial", 1, *lenient)
    [row] = json.loads(ran.out)
    assert (ran.status, row["verdict"]) == (0, "ok")
    assert min(row["time_us"], row["unfused_us"]) > 0

    sql(private_database, "UPDATE af_schedules SET time_us = 1e-9")
    before = private_database.read_bytes()
    ran = autofuse("bench", "add", *lenient)
    assert (ran.status, json.loads(ran.out)[0]["verdict"]) == (1, "slower")
    assert private_database.read_bytes() == before
