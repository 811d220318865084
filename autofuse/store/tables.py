"""The current schema. Every change here needs a migration in db/versions and a new REVISION.

Names carry a prefix so that the tables can share a database with others, Optuna's for one. JSON is kept as text
and decoded by `rows`, so that one bad value spoils one row and not a whole query.
"""

import math
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    column,
    table,
)

REVISION = "0001"
VERSION_TABLE = "af_version"

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite gives back text with no zone; text that is no time reads as NULL."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def result_processor(self, dialect: Dialect, coltype: object) -> Callable[[Any], datetime | None]:
        def read(value: Any) -> datetime | None:
            try:
                moment = value if isinstance(value, datetime) else datetime.fromisoformat(value)
            except (TypeError, ValueError):
                return None
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)

        return read


class Figure(TypeDecorator[float]):
    """A number for display. SQLite lets any value into any column; one that is no finite number reads as NULL."""

    impl = Double
    cache_ok = True

    def process_result_value(self, value: Any, dialect: Dialect) -> float | None:
        return value if isinstance(value, int | float) and math.isfinite(value) else None


class Prose(TypeDecorator[str]):
    """Text from users or compilers. PostgreSQL refuses NUL, and both drivers refuse lone surrogates."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


_ID = BigInteger().with_variant(Integer(), "sqlite")


def _table(name: str, *parts: Any) -> Table:
    # An id is never reused, so a tuner whose records were deleted cannot write into someone else's.
    return Table(name, metadata, Column("id", _ID, primary_key=True), *parts, sqlite_autoincrement=True)


def _parent(name: str, parent: Table, **options: Any) -> Column[int]:
    return Column(name, _ID, ForeignKey(parent.c.id, ondelete="CASCADE"), nullable=False, **options)


workloads = _table(
    "af_workloads",
    Column("key", Text, nullable=False, unique=True),
    Column("graph", Text, nullable=False),
)

devices = _table(
    "af_devices",
    Column("name", Prose, nullable=False),
    Column("target", Text, nullable=False),
    Column("description", Text, nullable=False),
    UniqueConstraint("name", "target"),
)

shapes = _table(
    "af_shapes",
    _parent("workload_id", workloads),
    _parent("device_id", devices),
    Column("key", Text, nullable=False),
    Column("name", Prose, nullable=False),  # here, because functions with different names may share a graph
    Column("label", Prose, nullable=False),
    Column("signature", Text, nullable=False),
    Column("graph", Text),  # only where it differs from the workload's, as its guards may
    Column("arguments", Text),
    Column("misses", BigInteger, nullable=False, server_default="0"),
    UniqueConstraint("workload_id", "device_id", "key"),
)

# The best schedule of a shape. It repeats the shape's workload and device so that one index serves a nearest look-up.
schedules = Table(
    "af_schedules",
    metadata,
    _parent("shape_id", shapes, primary_key=True, autoincrement=False),
    Column("workload_id", _ID, nullable=False),
    Column("device_id", _ID, nullable=False),
    Column("axis_order", LargeBinary, nullable=False),
    Column("curve_order", LargeBinary, nullable=False),
    Column("steps", Text, nullable=False),
    Column("choices", Text),
    Column("version", Prose, nullable=False),
    Column("time_us", Double),
    Column("default_us", Double),
    Column("copy_us", Double),
    Column("moved_bytes", BigInteger),
    Column("registers", BigInteger),
    Column("shared_bytes", BigInteger),
    Column("updated_at", Moment, nullable=False),
    Index("ix_af_schedules_axis_order", "workload_id", "device_id", "axis_order"),
    Index("ix_af_schedules_curve_order", "workload_id", "device_id", "curve_order"),
)

searches = _table(
    "af_searches",
    _parent("shape_id", shapes, index=True),
    Column("version", Prose, nullable=False),
    Column("toolchain", Prose, nullable=False),
    Column("budget_s", Double),
    Column("trial_limit", BigInteger),
    Column("trials", BigInteger, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("outcome", Prose),
    Column("started_at", Moment, nullable=False),
    Column("updated_at", Moment, nullable=False),
)

trials = _table(
    "af_trials",
    _parent("search_id", searches, index=True),
    Column("status", Text, nullable=False),
    Column("phase", Prose, nullable=False),
    Column("time_us", Double),
    Column("elapsed_s", Double, nullable=False),
    Column("registers", BigInteger),
    Column("shared_bytes", BigInteger),
    Column("local_bytes", BigInteger),
    Column("digest", Text),
    Column("choices", Text, nullable=False),
    Column("error", Prose),
    Column("steps", Text),
)

models = _table(
    "af_models",
    Column("name", Prose, nullable=False),
    _parent("device_id", devices),
    Column("step_us", Double),
    Column("updated_at", Moment, nullable=False),
    UniqueConstraint("name", "device_id"),
)

fusions = Table(
    "af_fusions",
    metadata,
    _parent("model_id", models, primary_key=True),
    _parent("shape_id", shapes, primary_key=True, index=True),
    Column("calls", BigInteger, nullable=False),
)

# The view of db/views/autofuse_results.sql, which the commands and the dashboard read like anyone else.
results = table(
    "autofuse_results",
    *(column(name, BigInteger) for name in ("shape_id", "workload_id", "trials", "misses")),
    *(column(name, Prose) for name in ("workload", "workload_key", "shape", "device", "target", "compiler_version")),
    *(column(name, Figure) for name in ("time_us", "default_us", "copy_us", "moved_bytes")),
    *(column(name, Figure) for name in ("gain", "copy_share", "gb_per_s")),
    column("tuned_at", Moment),
    column("missed", Boolean),
)
