"""A bad database costs a call one warning, and `tune` refuses it and leaves it alone."""

import os
import random
import socket
import subprocess
import sys
import tempfile
import traceback
import uuid
import warnings
from pathlib import Path

import pytest
from sqlalchemy import make_url

from autofuse.store.catalog import Catalog, Selection
from autofuse.store.errors import StoreError, StoreWarning
from autofuse.store.location import Location
from autofuse.store.lookup import Finder
from autofuse.store.store import Store
from tests.store.samples import best, connected, look_up, problem, sql, trial

pytestmark = pytest.mark.filterwarnings("error::autofuse.store.errors.StoreWarning")


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("autofuse.store.lookup._TIMEOUT_S", 0.1)


@pytest.fixture
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def assert_survived_and_refused(address, reason):
    """Returns everything that a user could be shown."""
    finder = Finder(Location.resolve(address))
    with pytest.warns(StoreWarning, match=reason) as warned:
        assert look_up(finder, problem()) == look_up(finder, problem(8)) == []
    assert len(warned) == 1
    with pytest.raises(StoreError, match=reason) as refusal:
        Store(address, timeout_s=0.1)
    return f"{warned[0].message} {finder.location!r} {''.join(traceback.format_exception(refusal.value))}"


def test_a_file_that_is_no_database(private_database):
    private_database.write_text("someone's notes\n" * 100)
    assert_survived_and_refused(private_database, "not a database")
    assert private_database.read_text() == "someone's notes\n" * 100


def test_a_folder(tmp_path):
    assert_survived_and_refused(tmp_path, "Cannot use the database")


def test_a_truncated_file(private_database):
    Store().offer(problem(), best())
    damaged = private_database.read_bytes()[:10000]
    private_database.write_bytes(damaged)
    assert_survived_and_refused(private_database, "malformed")
    assert private_database.read_bytes() == damaged


def test_no_flipped_bytes_get_past_the_stores_own_error(private_database):
    Store().offer_all([(problem(64), best(1.0)), (problem(128), best(2.0))])
    sound, rng, refusals = private_database.read_bytes(), random.Random(0), 0
    used = [place for place, byte in enumerate(sound) if byte]
    for _ in range(60):
        damaged = bytearray(sound)
        for place in rng.sample(used, rng.choice([1, 10, 50])):
            damaged[place] = rng.randrange(256)
        private_database.write_bytes(damaged)
        with warnings.catch_warnings(action="ignore"):
            look_up(private_database, problem())
            try:
                Store().offer(problem(), best(0.5))
            except StoreError:
                refusals += 1
                assert private_database.read_bytes() == damaged
    assert refusals > 10


def test_a_database_in_memory_is_refused_for_it_would_keep_nothing():
    assert_survived_and_refused("sqlite:///:memory:", "give a file's path")


def test_tune_refuses_damage_that_a_look_up_never_reaches(private_database):
    store = Store()
    store.offer(problem(), best())
    store.add_trials(store.begin_search(problem(), "1"), [trial()] * 500, 1.0)
    damaged = private_database.read_bytes()[:-8192] + b"\xff" * 8192
    private_database.write_bytes(damaged)

    assert look_up(private_database, problem())[0].best == best()
    with pytest.raises(StoreError, match="malformed"):
        Store()
    assert private_database.read_bytes() == damaged


def test_a_newer_schema(any_database):
    Store(any_database).offer(problem(), best())
    sql(any_database, "UPDATE af_version SET version_num = '9999'")
    assert_survived_and_refused(any_database, "newer autofuse")
    assert sql(any_database, "SELECT * FROM af_version") == [("9999",)]


def test_a_locked_database_and_its_recovery(any_database, monkeypatch):
    monkeypatch.setattr("autofuse.store.lookup._PAUSE_S", 0)
    Store(any_database).offer(problem(), best())
    finder = Finder(Location.resolve(any_database))
    with connected(any_database) as holder:
        holder.exec_driver_sql("BEGIN; LOCK TABLE af_version" if "://" in any_database else "BEGIN EXCLUSIVE")
        assert_survived_and_refused(any_database, "Another program is holding it")
        with pytest.warns(StoreWarning):
            assert look_up(finder, problem()) == []
    assert look_up(finder, problem())[0].exact


def test_a_writer_killed_inside_a_transaction(private_database):
    Store().offer(problem(), best())
    script = """
import os, signal, sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
connection.execute("PRAGMA cache_size = 1")
connection.execute("UPDATE af_schedules SET time_us = 1, steps = zeroblob(1000000)")
os.kill(os.getpid(), signal.SIGKILL)
"""
    subprocess.run([sys.executable, "-c", script, private_database], check=False)
    assert Path(f"{private_database}-journal").exists()
    assert look_up(private_database, problem())[0].best == best()


def test_a_server_that_accepts_and_never_answers():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert_survived_and_refused(f"postgresql://me@127.0.0.1:{silent.getsockname()[1]}/db", "timeout")


def test_a_server_that_goes_silent_after_logging_in(postgres_url, monkeypatch):
    Store(postgres_url).offer(problem(), best())
    sql(
        postgres_url,
        "ALTER TABLE af_version RENAME TO old; CREATE VIEW af_version AS SELECT old.* FROM old, pg_sleep(600)",
    )
    monkeypatch.setattr("autofuse.store.lookup._DEADLINE_S", 0.5)
    with pytest.warns(StoreWarning, match="no answer within"):
        assert look_up(postgres_url, problem()) == []


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/db",
        "postgres://me:hun%40ter2@127.0.0.1:{port}/db",
        "postgresql://me:hun@ter2@127.0.0.1:{port}/db",
        "postgresql://me:hun/ter2@127.0.0.1:{port}/db",
        "postgresql://me:hunter2@127.0.0.1:port/db",
        "postgresql:/me:hunter2@127.0.0.1:{port}/db",
        "postgresql://me@127.0.0.1:{port}/db?password=hunter2",
        "postgresql://127.0.0.1:{port}/db?user=me&sslpassword=hunter2&sslmode=nonsense",
        "postgresql://me:hunter2@no..name:{port}/db",
        "mysql://me:hunter2@127.0.0.1:{port}/db",
        "host=127.0.0.1 port={port} password=hunter2",
    ],
)
def test_an_unreachable_or_mistyped_url_never_shows_its_password(form, closed_port):
    shown = assert_survived_and_refused(form.format(port=closed_port), r"Cannot use the database .*\*\*\*")
    assert "hun" not in shown
    assert "ter2" not in shown


def test_a_missing_postgres_extra_gives_the_install_command(monkeypatch, closed_port):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert_survived_and_refused(f"postgresql://127.0.0.1:{closed_port}/db", r"pip install .*\[postgres\]")


def test_a_read_only_file_in_a_read_only_folder_serves_look_ups():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "shipped.db")
        Store(path).offer(problem(), best())
        look_up(path, problem())  # imports happen while the interpreter's files can be read
        path.chmod(0o444)
        path.parent.chmod(0o555)
        user = os.geteuid()
        os.seteuid(user or 65534)  # permissions do not bind root
        try:
            assert look_up(path, problem())[0].exact
            with pytest.raises(StoreError, match="readonly"):
                Store(path)
            finder = Finder(Location.resolve(path))
            with pytest.warns(StoreWarning, match="not being recorded"):
                finder.record_miss(problem(8))
            assert look_up(finder, problem())[0].exact
        finally:
            os.seteuid(user)


def test_a_role_that_may_only_select_serves_look_ups(postgres_url):
    Store(postgres_url).offer(problem(), best())
    role = f"reader_{uuid.uuid4().hex}"
    sql(postgres_url, f"CREATE ROLE {role} LOGIN PASSWORD 'x'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
    reader = make_url(postgres_url).set(username=role, password="x").render_as_string(hide_password=False)
    try:
        assert look_up(reader, problem())[0].exact
        with pytest.raises(StoreError, match="permission denied"):
            Store(reader)
    finally:
        sql(postgres_url, f"DROP OWNED BY {role}; DROP ROLE {role}")


@pytest.mark.parametrize(
    "damage",
    [
        "steps = '{'",
        "steps = '7'",
        "steps = x'ff00'",
        "steps = CAST(x'ff00' AS TEXT)",
        "choices = '[1]'",
        "time_us = 'fast', updated_at = 'never'",
        "time_us = -1",
    ],
)
def test_a_bad_row_is_passed_over_and_tuning_again_replaces_it(private_database, damage):
    store = Store()
    store.offer_all([(problem(64), best(1.0)), (problem(128), best(2.0))])
    sql(private_database, f"UPDATE af_schedules SET {damage} WHERE time_us = 1")

    finder = Finder(Location.resolve())
    with pytest.warns(StoreWarning, match="Tune it again") as warned:
        assert [match.best for match in look_up(finder, problem(64))] == [best(2.0)]
        assert [match.best for match in look_up(finder, problem(65))] == [best(2.0)]
    assert len(warned) == 1
    with warnings.catch_warnings(action="ignore"):
        assert store.best(problem(64)) is None
        assert len(Catalog().results(Selection())) == len(Catalog().schedules(Selection())) + 1
    assert store.offer(problem(64), best(30.0))
    assert look_up(finder, problem(64))[0].best == best(30.0)


@pytest.mark.parametrize("signature", ["null", '{"layouts": [], "integers": []}'])
def test_a_bad_signature_is_passed_over(any_database, signature):
    Store(any_database).offer_all([(problem(64), best(1.0)), (problem(128), best(2.0))])
    sql(any_database, "UPDATE af_shapes SET signature = :signature WHERE id = 1", signature=signature)
    with pytest.warns(StoreWarning, match="Shape 1 is damaged"):
        assert [match.best for match in look_up(any_database, problem(65))] == [best(2.0)]


@pytest.mark.parametrize("name", ["tuning é.db", "100%25 ?#.db", "a:b@c.db"])
def test_any_file_name_works(tmp_path, name):
    path = tmp_path / "new folder" / name
    Store(path).offer(problem(), best())
    assert look_up(path, problem())[0].exact
    assert list(path.parent.iterdir()) == [path]


def test_a_sqlite_url_names_the_same_file_as_its_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spellings = ["a.db", tmp_path / "a.db", "sqlite:///a.db", f"sqlite:///{tmp_path}/a.db"]
    assert {Location.resolve(spelling) for spelling in spellings} == {Location(tmp_path / "a.db")}
