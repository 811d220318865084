"""Decides what a call of a NumPy function becomes: graph operations, arithmetic on the host, or a constant."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from autofuse.errors import TraceError
from autofuse.frontend.array import Array
from autofuse.frontend.masked import Unsized, call_elementwise
from autofuse.frontend.operands import as_array, store_result
from autofuse.frontend.promotion import is_supported
from autofuse.frontend.scalar import Scalar, Traced, is_number
from autofuse.frontend.scope.libraries import canonical, display_name, table_key
from autofuse.frontend.scope.proxies import opened
from autofuse.frontend.trees import flatten, leaves_of, map_leaves, unflatten

if TYPE_CHECKING:
    from autofuse.frontend.recording import Recording

Function = TypeVar("Function", bound=Callable[..., Any])
_NOT_GIVEN = np._NoValue


class UnsupportedError(TraceError):
    """An implementation cannot handle these options. `reason` completes "np.function ..."."""

    def __init__(self, reason: str, remedy: str | None = None) -> None:
        super().__init__(reason)
        self.remedy = remedy


@dataclass(frozen=True)
class Implementation:
    """Takes NumPy's arguments, but for the first: `recording` is passed in front, and any other is made an Array.

    It never sees `out`, which it declares only to keep NumPy's order of arguments.
    """

    function: Callable[..., Any]
    creates: bool  # whether it makes a traced array even if nothing traced is passed
    is_elementwise: bool  # whether its result broadcasts to `out`

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __call__(self, recording: Recording, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        first = next(iter(self.signature.parameters))
        try:
            bound = self.signature.bind(*([recording] if first == "recording" else []), *args, **kwargs)
        except TypeError as error:
            raise UnsupportedError(f"is not supported with these arguments ({error})") from None
        if first != "recording":
            bound.arguments[first] = as_array(recording, bound.arguments[first])
        out = bound.arguments.pop("out", None)
        result = self.function(*bound.args, **bound.kwargs)
        if isinstance(out, Array) and out.ndim != result.ndim and not self.is_elementwise:
            raise ValueError(f"out= has {out.ndim} axes, but the result has {result.ndim}")
        return result if out is None else store_result(out, result, kwargs.get("casting", "same_kind"))


IMPLEMENTATIONS: dict[Any, Implementation] = {}
_REMEDIES = {
    "flatnonzero argwhere unique extract compress bincount trim_zeros": "The shape of its result depends on "
    "the values. Use np.where(condition, a, b) or a reduction's where=",
    "tensordot": "Broadcast, multiply and sum instead, or call it outside the function",
    "item tolist": "It needs values that are not known until the function runs. Return the array instead",
}


def implements(*functions: Any, creates: bool = False, is_elementwise: bool = False) -> Callable[[Function], Function]:
    """Registers an implementation of NumPy's `functions`. SciPy's are named by strings, so that it is not imported."""

    def register(implementation: Function) -> Function:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, Implementation(implementation, creates, is_elementwise)))
        return implementation

    return register


def dispatch(recording: Recording, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    function = canonical(function)
    args, kwargs = opened((args, {name: value for name, value in kwargs.items() if value is not _NOT_GIVEN}))
    recording.watcher.notice_caller()
    leaves = leaves_of((args, kwargs))
    traced = [leaf for leaf in leaves if isinstance(leaf, Traced)]
    if any(leaf.recording is not recording for leaf in traced):
        raise recording.refusal("a value traced by another call is used here. Pass it as an argument")
    if any(isinstance(leaf, Unsized) for leaf in traced) and function not in (operator.getitem, operator.setitem):
        return call_elementwise(recording, function, args, kwargs)
    implementation = IMPLEMENTATIONS.get(table_key(function))
    if not any(isinstance(leaf, Array) for leaf in traced) and not (implementation and implementation.creates):
        if not traced:
            return run_now(recording, function, args, kwargs)
        if (scalar := _on_host(recording, function, args, kwargs)) is not None:
            return scalar
    reason, remedy = "is not supported", None
    if implementation:
        if isinstance(getattr(function, "__self__", function), np.ufunc):
            args = (getattr(function, "__self__", function), *args)
        try:
            return implementation(recording, args, kwargs)
        except UnsupportedError as error:
            reason, remedy = str(error), error.remedy
    if all(recording.is_known(leaf) for leaf in traced if isinstance(leaf, Array)):
        return run_now(recording, function, args, kwargs)
    name = display_name(function)
    remedy = remedy or next((text for names, text in _REMEDIES.items() if name.split(".")[-1] in names.split()), None)
    raise recording.refusal(f"{name} {reason}. {remedy or 'See docs/operators.md for what can be traced'}")


def _on_host(recording: Recording, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Scalar | None:
    """A function of numbers that gives a number, such as np.sqrt(n) or np.prod(x.shape)."""
    leaves, structure = flatten((args, kwargs))
    if any(isinstance(leaf, np.ndarray | slice) for leaf in leaves):
        return None

    def replay(*values: Any) -> Any:
        args, kwargs = unflatten(structure, values)
        return function(*args, **kwargs)

    is_flat = not kwargs and len(leaves) == len(args) and all(map(operator.is_, leaves, args))
    scalar: Scalar = recording.host.apply(function if is_flat else replay, *leaves, key=(function, structure))
    return scalar if is_number(scalar.example) else None


def run_now(recording: Recording, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs the real function on values that are known while tracing. Arrays come back as constants."""
    passed: list[tuple[Array, np.ndarray[Any, Any], bytes]] = []

    def real(leaf: Any) -> Any:
        if not isinstance(leaf, Array):
            return leaf.fixed() if isinstance(leaf, Scalar) else recording.watcher.lower(leaf)
        value = recording.known_value(leaf, display_name(function))
        passed.append((leaf, value, value.tobytes()))
        return value

    def traced(leaf: Any) -> Any:
        if type(leaf) is not np.ndarray or not is_supported(leaf.dtype):
            return leaf
        sources = [(array, value) for array, value, _ in passed if np.may_share_memory(leaf, value)]
        if sources and leaf is sources[0][1]:
            return sources[0][0]
        constant = recording.constant(leaf)
        constant.writable = not sources  # a write to this view could not reach its source
        return constant

    args, kwargs = map_leaves(real, (args, kwargs))
    result = function(*args, **kwargs)
    for array, value, before in passed:
        if value.tobytes() != before:  # np.fill_diagonal, .sort() and the like
            array.store(recording.constant(value).node)
    return map_leaves(traced, result)
