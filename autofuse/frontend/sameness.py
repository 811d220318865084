"""When a value that a trace depends on counts as unchanged."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Collection, Mapping
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np

_BY_VALUE = (int, str, bytes, range, frozenset, np.dtype, np.integer, np.bool_, MethodType, BuiltinMethodType)


def same(new: Any, old: Any) -> bool:
    """Identity, or equality of immutable values of one type. Tells -0.0 from 0.0, and lets NaN equal itself."""
    if new is old or type(new) is not type(old):
        return new is old
    if isinstance(old, _BY_VALUE):
        return bool(new == old)
    if isinstance(old, float | complex):
        return bool(new == old and (old.real or repr(new) == repr(old))) or (new != new and old != old)
    if isinstance(old, np.generic):
        return bool(new.tobytes() == old.tobytes())
    if isinstance(old, tuple):
        return len(new) == len(old) and all(map(same, new, old))
    if isinstance(old, slice):
        return same((new.start, new.stop, new.step), (old.start, old.stop, old.step))
    return _is_frozen(old) and all(map(same, _fields(new), _fields(old)))


def is_compared_by_value(value: Any) -> bool:
    """Whether another object could be the `same`, and this one holds no array."""
    if _is_frozen(value):
        return not any(hasattr(type(field), "__dlpack__") for field in _fields(value))
    return isinstance(value, _BY_VALUE)


def _is_frozen(value: Any) -> bool:
    return getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)


def _fields(instance: Any) -> list[Any]:
    return [getattr(instance, field.name) for field in dataclasses.fields(instance)]


def items_of(container: Collection[Any]) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, Mapping) else [*container]


def same_items(container: Collection[Any], old: list[Any]) -> bool:
    new = items_of(container)
    return len(new) == len(old) and (all(map(operator.is_, new, old)) or all(map(same, new, old)))


def same_contents(array: np.ndarray[Any, Any], old: bytes) -> bool:
    return array.tobytes() == old
