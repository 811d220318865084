"""Elementwise functions that are not ufuncs."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from autofuse.frontend.array import Array
from autofuse.frontend.dispatch import UnsupportedError, implements
from autofuse.frontend.masked import Positions
from autofuse.frontend.operands import arrays_among, as_array, as_mask, as_operand, assign, exceeds, promoted
from autofuse.frontend.promotion import common_element, float_info, kind_of
from autofuse.frontend.recording import Recording
from autofuse.frontend.scalar import is_number

MAX_CANDIDATES = 1024


@implements(np.where)
def _where(recording: Recording, condition: Any, *choices: Any) -> Any:
    if not choices:
        return _nonzero(as_array(recording, condition))
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    condition = as_operand(recording, condition)
    operands = [as_operand(recording, choice) for choice in choices]
    element = common_element(*map(kind_of, operands))
    # Whether a Python int that does not fit wraps around or raises depends on NumPy's version.
    operands = [
        recording.host.apply(_as_chosen, operand, element.numpy) if exceeds(recording, operand, element) else operand
        for operand in operands
    ]
    nodes, arrays = promoted(recording, *operands)
    chosen = recording.builder.apply("where", as_mask(recording, condition), *nodes)
    return recording.fresh(chosen, *arrays_among([condition]), *arrays)


def _as_chosen(number: int, dtype: Any) -> Any:
    return np.where(True, number, dtype.type(0))[()]


@implements(np.nonzero)
def _nonzero(a: Array) -> Positions:
    if a.recording.is_known(a):
        raise UnsupportedError("is computed by NumPy itself")
    return Positions(a.astype(bool), "np.nonzero, or np.where with one argument,")


@implements(np.select)
def _select(recording: Recording, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    nodes, _ = promoted(recording, *choicelist, default)
    *choices, result = map(recording.fresh, nodes)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = _where(recording, condition, choice, result)
    return result


@implements(np.clip, is_elementwise=True)
def _clip(
    a: Array,
    a_min: Any = None,
    a_max: Any = None,
    out: None = None,
    *,
    min: Any = None,
    max: Any = None,
    casting: str = "same_kind",
) -> Array:
    recording = a.recording
    limits = {"maximum": min if a_min is None else a_min, "minimum": max if a_max is None else a_max}
    limits = {op: as_operand(recording, limit) for op, limit in limits.items() if limit is not None}
    # A Python int beyond the dtype's range, on its own side, limits nothing.
    limits = {
        op: v for op, v in limits.items() if not (exceeds(recording, v, a.element) and (v > 0) == (op == "minimum"))
    }
    (node, *bounds), arrays = promoted(recording, a, *limits.values())
    for op, bound in zip(limits, bounds, strict=True):
        node = recording.builder.apply(op, node, bound)
    return recording.computed(node, *arrays)


@implements(np.round, np.around)
def _round(a: Any, decimals: Any = 0, out: None = None) -> Any:
    decimals = operator.index(decimals)
    if a.element.kind in "iu" and decimals >= 0:
        return +a
    if not decimals:
        return np.rint(a)
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return rounded.astype(a.dtype, copy=False)


@implements(np.fix)
def _fix(x: Any, out: None = None) -> Any:
    return np.trunc(x)


@implements(np.isposinf)
def _isposinf(x: Any, out: None = None) -> Any:
    return x == math.inf


@implements(np.isneginf)
def _isneginf(x: Any, out: None = None) -> Any:
    return x == -math.inf


@implements(np.nan_to_num)
def _nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    result: Any = np.copy(x)
    if x.element.kind == "f":
        largest = float(float_info(x.dtype).max)
        x_rounded = x.astype(x.dtype)  # a narrow float is infinite if it would be once stored
        assign(result, nan, where=np.isnan(x))
        assign(result, largest if posinf is None else posinf, where=x_rounded == math.inf)
        assign(result, -largest if neginf is None else neginf, where=x_rounded == -math.inf)
    result = result if copy else assign(x, result)
    return result if result.ndim else result[()]


@implements(np.sinc)
def _sinc(x: Any) -> Any:
    angle = math.pi * x
    return np.where(angle == 0, 1, np.sin(angle) / angle)[()]


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    b = as_operand(a.recording, b) * 1.0
    is_close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return is_close | np.isnan(a) & np.isnan(b) if equal_nan else is_close


@implements(np.allclose)
def _allclose(a: Any, *args: Any, **options: Any) -> Any:
    return _isclose(a, *args, **options).all()


@implements(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a2 = as_array(a1.recording, a2)
    if a1.shape != a2.shape:
        return False
    return ((a1 == a2) | np.isnan(a1) & np.isnan(a2) if equal_nan else a1 == a2).all()


@implements(np.putmask)
def _putmask(a: Any, mask: Any, values: Any) -> None:
    if not is_number(values) and np.shape(values) not in ((), a.shape):
        raise UnsupportedError("needs one value, or as many as the array has")
    assign(a, values, where=as_array(a.recording, mask).reshape(a.shape))


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    result = np.zeros_like(as_array(p.recording, x))
    for coefficient in p:
        result = result * x + coefficient
    return result


@implements(np.isin)
def _isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    candidates = as_array(element.recording, test_elements).ravel()
    if candidates.size > MAX_CANDIDATES:
        raise UnsupportedError(f"compares with every candidate, and takes at most {MAX_CANDIDATES:,}")
    is_found = (element[..., None] == candidates).any(-1)
    return np.copy(~is_found if invert else is_found)
