"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "af_devices",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_af_devices")),
        sa.UniqueConstraint("name", "target", name=op.f("uq_af_devices_name")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "af_workloads",
        sa.Column("id", ID, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("graph", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_af_workloads")),
        sa.UniqueConstraint("key", name=op.f("uq_af_workloads_key")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "af_models",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("device_id", ID, nullable=False),
        sa.Column("step_us", sa.Double(), nullable=True),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["device_id"], ["af_devices.id"], name=op.f("fk_af_models_device_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_af_models")),
        sa.UniqueConstraint("name", "device_id", name=op.f("uq_af_models_name")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "af_shapes",
        sa.Column("id", ID, nullable=False),
        sa.Column("workload_id", ID, nullable=False),
        sa.Column("device_id", ID, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("signature", sa.Text(), nullable=False),
        sa.Column("graph", sa.Text(), nullable=True),
        sa.Column("arguments", sa.Text(), nullable=True),
        sa.Column("misses", sa.BigInteger(), server_default="0", nullable=False),
        sa.ForeignKeyConstraint(
            ["device_id"], ["af_devices.id"], name=op.f("fk_af_shapes_device_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["workload_id"], ["af_workloads.id"], name=op.f("fk_af_shapes_workload_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_af_shapes")),
        sa.UniqueConstraint("workload_id", "device_id", "key", name=op.f("uq_af_shapes_workload_id")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "af_fusions",
        sa.Column("model_id", ID, nullable=False),
        sa.Column("shape_id", ID, nullable=False),
        sa.Column("calls", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["model_id"], ["af_models.id"], name=op.f("fk_af_fusions_model_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["shape_id"], ["af_shapes.id"], name=op.f("fk_af_fusions_shape_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("model_id", "shape_id", name=op.f("pk_af_fusions")),
    )
    op.create_index(op.f("ix_af_fusions_shape_id"), "af_fusions", ["shape_id"], unique=False)
    op.create_table(
        "af_schedules",
        sa.Column("shape_id", ID, autoincrement=False, nullable=False),
        sa.Column("workload_id", ID, nullable=False),
        sa.Column("device_id", ID, nullable=False),
        sa.Column("axis_order", sa.LargeBinary(), nullable=False),
        sa.Column("curve_order", sa.LargeBinary(), nullable=False),
        sa.Column("steps", sa.Text(), nullable=False),
        sa.Column("choices", sa.Text(), nullable=True),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("time_us", sa.Double(), nullable=True),
        sa.Column("default_us", sa.Double(), nullable=True),
        sa.Column("copy_us", sa.Double(), nullable=True),
        sa.Column("moved_bytes", sa.BigInteger(), nullable=True),
        sa.Column("registers", sa.BigInteger(), nullable=True),
        sa.Column("shared_bytes", sa.BigInteger(), nullable=True),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["shape_id"], ["af_shapes.id"], name=op.f("fk_af_schedules_shape_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("shape_id", name=op.f("pk_af_schedules")),
    )
    op.create_index(
        "ix_af_schedules_axis_order", "af_schedules", ["workload_id", "device_id", "axis_order"], unique=False
    )
    op.create_index(
        "ix_af_schedules_curve_order", "af_schedules", ["workload_id", "device_id", "curve_order"], unique=False
    )
    op.create_table(
        "af_searches",
        sa.Column("id", ID, nullable=False),
        sa.Column("shape_id", ID, nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("toolchain", sa.Text(), nullable=False),
        sa.Column("budget_s", sa.Double(), nullable=True),
        sa.Column("trial_limit", sa.BigInteger(), nullable=True),
        sa.Column("trials", sa.BigInteger(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["shape_id"], ["af_shapes.id"], name=op.f("fk_af_searches_shape_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_af_searches")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_af_searches_shape_id"), "af_searches", ["shape_id"], unique=False)
    op.create_table(
        "af_trials",
        sa.Column("id", ID, nullable=False),
        sa.Column("search_id", ID, nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("phase", sa.Text(), nullable=False),
        sa.Column("time_us", sa.Double(), nullable=True),
        sa.Column("elapsed_s", sa.Double(), nullable=False),
        sa.Column("registers", sa.BigInteger(), nullable=True),
        sa.Column("shared_bytes", sa.BigInteger(), nullable=True),
        sa.Column("local_bytes", sa.BigInteger(), nullable=True),
        sa.Column("digest", sa.Text(), nullable=True),
        sa.Column("choices", sa.Text(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("steps", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["search_id"], ["af_searches.id"], name=op.f("fk_af_trials_search_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_af_trials")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_af_trials_search_id"), "af_trials", ["search_id"], unique=False)
