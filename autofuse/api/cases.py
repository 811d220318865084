"""A function traced for one set of arguments, real or described, without being run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from autofuse.api.specs import Spec, expand
from autofuse.frontend.arguments import ArrayInfo
from autofuse.frontend.trace import Trace
from autofuse.frontend.trees import flatten
from autofuse.ir.device import Device
from autofuse.ir.graph import Parameter
from autofuse.ir.signature import Signature
from autofuse.runtime.arrays import describe, device_of, home_of
from autofuse.runtime.devices import detect_device
from autofuse.runtime.errors import ArgumentError
from autofuse.runtime.foreign import adopt, is_foreign
from autofuse.runtime.function import TracedFunction
from autofuse.runtime.libraries import library_of
from autofuse.runtime.routes import signature_of


@dataclass(frozen=True)
class Case:
    trace: Trace
    signature: Signature
    leaves: Sequence[Any]
    scalars: tuple[Any, ...]

    def values(self) -> tuple[Any, ...]:
        """What tuning makes inputs from. For each graph input: a parameter's value, or an array's range if known."""
        given = (*self.leaves, *self.trace.captured, *self.scalars)
        inputs = zip(self.trace.graph.inputs, self.trace.sources, strict=True)
        return tuple(given[at] if isinstance(node, Parameter) else range_of(given[at]) for node, at in inputs)


def cases_of(function: TracedFunction, args: Sequence[Any], kwargs: dict[str, Any], target: str) -> list[Case]:
    """One for each combination of the Dims' sizes. Real arguments stand for their likes on `target`."""
    given, structure = flatten((args, kwargs))
    given = list(map(adopt, given))
    on_host, arguments = target == "cpu", set(map(id, given))

    def describe_on_target(value: Any) -> ArrayInfo | None:
        if isinstance(value, Spec):
            return value.info(on_host)
        info = describe(value)
        return info._replace(on_host=on_host) if info and id(value) in arguments else info

    cases = []
    for leaves in expand(given):
        kept, _, scalars = function.find_trace(structure, leaves, describe_on_target)
        signature = signature_of(kept.trace, list(map(describe_on_target, leaves)), scalars)
        cases.append(Case(kept.trace, signature, leaves, scalars))
    return cases


def only_case(function: TracedFunction, args: Sequence[Any], kwargs: dict[str, Any], target: str) -> Case:
    case, *others = cases_of(function, args, kwargs, target)
    if others:
        raise ArgumentError("A schedule is for one shape, and a Dim here has several sizes. Give one size.")
    return case


def device_for(name: str, args: Sequence[Any], kwargs: dict[str, Any], target: str | Device | None) -> Device:
    """The device that `target` names. By default, where the real arrays live, or else the GPU if there is one."""
    if isinstance(target, Device):
        return target
    arrays = [adopt(leaf) for leaf in flatten((args, kwargs))[0] if library_of(leaf) or is_foreign(leaf)]
    if arrays:
        device = device_of(home_of(name, arrays)[1])
        if target in (None, device.target):
            return device
    return detect_device(target)


def range_of(array: Any) -> tuple[float, float] | None:
    """Real data is imitated where its range may matter: integers may be indices, and positive floats be rooted."""
    if isinstance(array, Spec):
        return array.between
    info = describe(array)
    if info is None or 0 in info.shape or (info.dtype.kind in "bf" and info.dtype.itemsize == 1):
        return None
    if hasattr(array, "detach"):
        array = array.detach().double() if info.dtype.kind == "u" else array.detach()  # PyTorch cannot reduce them all
    low, high = float(array.min()), float(array.max())
    if not low < high < math.inf:  # a constant or uninitialised array shows nothing
        return None
    if info.dtype.kind == "f":
        return (low, high) if low >= 0 else None
    return int(low), int(high) + 1
