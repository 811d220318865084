"""Alembic's entry point. autofuse passes its own connection; the `alembic` command uses AUTOFUSE_DB."""

from alembic import context
from sqlalchemy import Connection

from autofuse.store.database import Database
from autofuse.store.location import Location
from autofuse.store.tables import VERSION_TABLE, metadata


def run(connection: Connection) -> None:
    context.configure(
        connection=connection,
        target_metadata=metadata,
        version_table=VERSION_TABLE,
        # The database may hold other programs' tables, which autogenerate would otherwise drop.
        include_name=lambda name, kind, _: kind != "table" or name.startswith("af_"),
    )
    context.run_migrations()


if connection := context.config.attributes.get("connection"):
    run(connection)
else:
    with Database(Location.resolve(), timeout_s=20).transaction(write=True, cascade=False) as connection:
        run(connection)
