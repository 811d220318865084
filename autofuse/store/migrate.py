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
    command.upgrade(config, "head")
    for view in sorted(SCRIPTS.glob("views/*.sql")):
        query = view.read_text(encoding="utf-8")
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql(f"DROP VIEW IF EXISTS {view.stem}")
            connection.exec_driver_sql(f"CREATE VIEW {view.stem} AS\n{query}")
        else:  # replacing keeps people's grants, and their own views on ours
            connection.exec_driver_sql(f"CREATE OR REPLACE VIEW {view.stem} AS\n{query}")
