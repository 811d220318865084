"""Converts between records and table rows."""

from __future__ import annotations

import hashlib
import json
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import lru_cache
from typing import Any, TypeVar

from sqlalchemy import Row, func, select

from autofuse.ir.device import Device
from autofuse.ir.graph import Graph
from autofuse.ir.serialize import graph_from_json
from autofuse.ir.signature import Signature
from autofuse.store import tables
from autofuse.store.errors import StoreError, StoreWarning
from autofuse.store.records import Best, Json, Problem, Status, Trial

T = TypeVar("T")

BEST_COLUMNS = [tables.schedules.c[field.name] for field in fields(Best)]
TRIAL_COLUMNS = [tables.trials.c[field.name] for field in fields(Trial)]
PROBLEMS = select(
    tables.shapes.c.id,
    tables.shapes.c.name,
    func.coalesce(tables.shapes.c.graph, tables.workloads.c.graph).label("graph"),
    tables.shapes.c.signature,
    tables.shapes.c.arguments,
    tables.devices.c.description,
).select_from(tables.shapes.join(tables.workloads).join(tables.devices))


def encode(data: Json) -> str | None:
    """Equal data gives equal text, so the database can compare it."""
    return None if data is None else json.dumps(data, sort_keys=True, separators=(",", ":"))


def decode(text: str | None) -> Json:
    return None if text is None else json.loads(text)


@contextmanager
def decoding(what: str, verdict: str = "is damaged") -> Iterator[None]:
    """Report any failure to interpret outside data as damage to `what`."""
    try:
        yield
    except Exception as error:
        raise StoreError(f"{what} {verdict} ({type(error).__name__}: {str(error)[:500]}).") from error


def signature_key(signature: Signature) -> str:
    """Spelled out here, and not hashed from `to_json`, because stored keys must never change."""
    layouts = [[list(layout.shape), list(layout.strides), layout.alignment] for layout in signature.layouts]
    return hashlib.sha256(json.dumps([layouts, list(signature.integers)]).encode()).hexdigest()[:32]


def values(record: Best | Trial) -> dict[str, Any]:
    return vars(record) | {"steps": encode(record.steps), "choices": encode(record.choices)}


def _arguments(kind: type[Best | Trial], row: Row[Any]) -> dict[str, Any]:
    plain = {field.name: getattr(row, field.name) for field in fields(kind)}
    return plain | {"steps": decode(row.steps), "choices": decode(row.choices)}


def best(row: Row[Any]) -> Best:
    with decoding(f"The schedule of shape {row.id}"):
        return Best(**_arguments(Best, row))


def trial(row: Row[Any]) -> Trial:
    with decoding(f"Trial {row.id}"):
        return replace(Trial(**_arguments(Trial, row)), status=Status(row.status))


def problem(row: Row[Any]) -> Problem:
    with decoding(f"Shape {row.id}"):
        signature, described = Signature.from_json(decode(row.signature)), device(decode(row.description))
        return checked(Problem(row.name, _graph(row.graph), signature, described, decode(row.arguments)))


@lru_cache(maxsize=64)  # the shapes of a workload share its graph
def _graph(text: str) -> Graph:
    return graph_from_json(decode(text))


def device(data: Json) -> Device:
    described = Device(**data)
    if any(type(value) is not (str if name in ("target", "name") else int) for name, value in data.items()):
        raise ValueError("a device is described by its target, its name and integers")
    return described


def checked(problem: Problem) -> Problem:
    """A problem from outside, once its parts are known to fit each other."""
    if not isinstance(problem.name, str):
        raise ValueError("a workload's name must be text")
    is_whole = all(len(shape) == len(strides) for shape, strides, _ in problem.signature.layouts)
    if not (is_whole and problem.graph.accepts(problem.signature)):
        raise ValueError("the graph does not take these shapes")
    return problem


def sound(found: Iterable[Row[Any]], convert: Callable[[Row[Any]], T]) -> Iterator[T]:
    """The rows that decode. Each of the others gives a warning."""
    for row in found:
        try:
            yield convert(row)
        except StoreError as damage:
            pass_over(damage)


def pass_over(damage: StoreError) -> None:
    warnings.warn(f"{damage} Passing over it.", StoreWarning, stacklevel=2)
