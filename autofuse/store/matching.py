"""The queries behind a look-up: the exact record, and the nearest ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from sqlalchemy import Connection, Row, Select, and_, bindparam, select, union_all

from autofuse.ir.device import Device
from autofuse.ir.signature import Signature
from autofuse.store import neighbours, rows
from autofuse.store.errors import StoreError
from autofuse.store.records import Match
from autofuse.store.tables import devices, schedules, shapes, workloads

_ROWS_PER_SIDE = 16

_WORKLOAD = select(workloads.c.id).where(workloads.c.key == bindparam("graph_key")).correlate(None).scalar_subquery()
_DEVICE = (
    select(devices.c.id)
    .where(devices.c.name == bindparam("device_name"), devices.c.target == bindparam("device_target"))
    .correlate(None)
    .scalar_subquery()
)
IS_SHAPE = and_(
    shapes.c.workload_id == _WORKLOAD, shapes.c.device_id == _DEVICE, shapes.c.key == bindparam("signature_key")
)


def _beside(order: str, above: bool) -> Select[Any]:
    column, place = schedules.c[order], bindparam(order, type_=schedules.c[order].type)
    side = (
        select(schedules.c.shape_id)
        .where(schedules.c.workload_id == _WORKLOAD, schedules.c.device_id == _DEVICE)
        .where(column >= place if above else column < place)
        .order_by(column if above else column.desc())
        .limit(_ROWS_PER_SIDE)
    )
    return select(side.subquery())


_RECORDS = select(shapes.c.id, shapes.c.key, shapes.c.signature, *rows.BEST_COLUMNS).join_from(shapes, schedules)
EXACT = _RECORDS.where(IS_SHAPE)
NEARBY = _RECORDS.where(
    shapes.c.id.in_(union_all(*(_beside(order, up) for order in ("axis_order", "curve_order") for up in (True, False))))
)


def key(graph_key: str, signature: Signature, device: Device) -> dict[str, Any]:
    """The parameters of IS_SHAPE and EXACT."""
    return {
        "graph_key": graph_key,
        "signature_key": rows.signature_key(signature),
        "device_name": device.name,
        "device_target": device.target,
    }


def places(signature: Signature) -> dict[str, bytes]:
    """With `key`, the parameters of NEARBY."""
    return {"axis_order": neighbours.axis_order(signature), "curve_order": neighbours.curve_order(signature)}


def exact(connection: Connection, graph_key: str, signature: Signature, device: Device) -> Match | None:
    row = connection.execute(EXACT, key(graph_key, signature, device)).first()
    return None if row is None else Match(rows.best(row), signature, exact=True)


def nearest(
    connection: Connection,
    graph_key: str,
    signature: Signature,
    device: Device,
    on_damage: Callable[[StoreError], object],
) -> Iterator[Match]:
    """The schedules of other shapes, nearest first. Damaged rows are reported and passed over."""
    parameters = key(graph_key, signature, device) | places(signature)
    ranked: list[tuple[float, int, Signature, Row[Any]]] = []
    for row in connection.execute(NEARBY, parameters).all():
        try:
            with rows.decoding(f"Shape {row.id}"):
                if row.key != parameters["signature_key"]:
                    stored = Signature.from_json(rows.decode(row.signature))
                    ranked.append((neighbours.distance(signature, stored), row.id, stored, row))
        except StoreError as damage:
            on_damage(damage)
    for _, _, stored, row in sorted(ranked):
        try:
            yield Match(rows.best(row), stored, exact=False)
        except StoreError as damage:
            on_damage(damage)
