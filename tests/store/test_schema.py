"""Migrations give the schema in `tables`, and what earlier releases wrote still opens whole."""

import shutil
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from autofuse.store import exchange, migrate, tables
from autofuse.store.catalog import Catalog, Selection
from autofuse.store.errors import StoreError
from autofuse.store.replay import replay
from autofuse.store.store import Store
from tests.store.samples import best, connected, look_up, problem, sql

FIXTURES = Path(__file__).parent / "fixtures"
REVISIONS = [f"{number:04}" for number in range(1, int(tables.REVISION) + 1)]

pytestmark = pytest.mark.filterwarnings("error::autofuse.store.errors.StoreWarning")


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_database_of_every_schema_opens_whole(revision, private_database):
    shutil.copy(FIXTURES / f"{revision}.db", private_database)
    counts = "SELECT (SELECT count(*) FROM autofuse_results), (SELECT count(*) FROM autofuse_trials)"
    [(shapes, trials)] = sql(private_database, counts)
    store, catalog = Store(), Catalog()

    results, schedules = catalog.results(Selection()), catalog.schedules(Selection())
    assert len(results) == shapes == len(schedules) + len(store.missed())
    assert sum(len(catalog.trials(result.shape_id)) for result in results) == trials > 0
    assert catalog.models()[0].fused_us > 0
    for each, record in schedules.values():
        found = look_up(private_database, each)[0]
        assert (found.exact, found.best) == (True, record)
        assert replay(each, record).launches
    exported = exchange.loads((FIXTURES / f"{revision}.json").read_bytes(), revision)
    assert exchange.dumps(exported) == exchange.dumps(schedules.values())


def test_the_migrations_build_exactly_the_declared_tables(any_database):
    Store(any_database)
    assert ScriptDirectory(str(migrate.SCRIPTS)).get_heads() == [tables.REVISION]
    with connected(any_database) as connection:
        context = MigrationContext.configure(connection, opts={"version_table": tables.VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []


def test_other_programs_tables_are_left_alone(any_database):
    sql(any_database, "CREATE TABLE trials AS SELECT 1 AS number")
    sql(any_database, "CREATE TABLE alembic_version AS SELECT 'v3' AS version_num")
    Store(any_database).offer(problem(), best())
    assert sql(any_database, "SELECT * FROM trials, alembic_version") == [(1, "v3")]


@pytest.fixture
def become_next_release(tmp_path, monkeypatch):
    """Adds a migration with the given last line to a copy of db/."""

    def become(last_line):
        scripts, revision = shutil.copytree(migrate.SCRIPTS, tmp_path / "100% db"), f"{int(tables.REVISION) + 1:04}"
        (scripts / "versions" / "next.py").write_text(
            f"from alembic import op\nrevision, down_revision = {revision!r}, {tables.REVISION!r}\n"
            f"def upgrade():\n    op.execute('ALTER TABLE af_shapes ADD COLUMN added TEXT')\n    {last_line}\n"
        )
        monkeypatch.setattr(migrate, "SCRIPTS", scripts)
        monkeypatch.setattr("autofuse.store.database.REVISION", revision)

    return become


def test_the_next_release_migrates_on_first_use(any_database, become_next_release):
    Store(any_database).offer(problem(), best())
    become_next_release("pass")
    assert look_up(any_database, problem())[0].best == best()
    assert sql(any_database, "SELECT added FROM af_shapes") == [(None,)]


def test_a_migration_that_rebuilds_a_table_keeps_the_rows_that_refer_to_it(any_database, become_next_release):
    Store(any_database).offer(problem(), best())
    recreate = "always" if "://" not in any_database else "never"
    become_next_release(f"with op.batch_alter_table('af_shapes', recreate={recreate!r}) as t: t.drop_column('added')")
    assert Store(any_database).best(problem()) == best()


def test_a_failed_migration_changes_nothing(any_database, become_next_release):
    Store(any_database).offer(problem(), best())
    before = sql(any_database, "SELECT * FROM af_version, af_shapes, autofuse_results")
    become_next_release("op.execute('SELECT * FROM nowhere')")
    with pytest.raises(StoreError, match="nowhere"):
        Store(any_database)
    assert sql(any_database, "SELECT * FROM af_version, af_shapes, autofuse_results") == before
