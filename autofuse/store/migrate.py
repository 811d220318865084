"""Brings a database up to the current schema."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection

_PACKAGE = Path(__file__).parents[1]
# A wheel holds db/ as autofuse/migrations; a checkout has it beside the package.
SCRIPTS = _PACKAGE / "migrations" if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parent / "db"


def upgrade(connection: Connection) -> None:
    """Run the missing migrations and define the views, inside the caller's transaction and lock."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(SCRIPTS).replace("%", "%%"))
    views = sorted(SCRIPTS.glob("views/*.sql"))
    # SQLite cannot rebuild a table under a view. On PostgreSQL, replacing keeps people's grants and their own views.
    is_sqlite = connection.dialect.name == "sqlite"
    for view in views if is_sqlite else ():
        connection.exec_driver_sql(f"DROP VIEW IF EXISTS {view.stem}")
    command.upgrade(config, "head")
    for view in views:
        create = "CREATE" if is_sqlite else "CREATE OR REPLACE"
        connection.exec_driver_sql(f"{create} VIEW {view.stem} AS\n{view.read_text(encoding='utf-8')}")
