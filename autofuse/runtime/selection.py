"""Decides what a call runs: the exact record, else the nearest that is legal here, else the default schedule.

Tuned shapes, and a function's first untuned shape, get their sizes compiled in. Once sizes have been seen to vary they
become kernel arguments, and one kernel serves a whole bucket of them.
"""

from __future__ import annotations

import functools
import itertools
import json
import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol
from weakref import WeakValueDictionary

from autofuse.errors import CompileError, ScheduleError
from autofuse.ir.concretize import Concrete, Slot, concretize, size_values, varying
from autofuse.ir.device import Device
from autofuse.ir.graph import Graph, Parameter
from autofuse.ir.schedule import Schedule
from autofuse.ir.signature import MAX_ALIGNMENT, Signature
from autofuse.runtime.kernels import Compiled
from autofuse.runtime.recent import Recent
from autofuse.space import propose
from autofuse.store.lookup import finder
from autofuse.store.records import Best, Match, Problem

GRAPHS_PER_FUNCTION = 256
KERNELS_PER_GRAPH = 128

_lowered: Recent[tuple[Any, ...], Compiled] = Recent(1024)
"""Shared by all functions, because the layers of a model repeat the same graphs."""

CodeForCall = Callable[[Graph, Signature, Device, Sequence[Any]], Compiled]


class _Forgetful(Protocol):
    def forget(self) -> None: ...


_holders: WeakValueDictionary[int, _Forgetful] = WeakValueDictionary()


def forget_on_change(holder: _Forgetful) -> None:
    """Enrols something that keeps the results of look-ups."""
    _holders[id(holder)] = holder


def database_changed() -> None:
    """Makes every function of this process look its schedules up again."""
    for reference in _holders.valuerefs():  # a snapshot, where iterating would race with other threads
        if holder := reference():
            holder.forget()


@dataclass(frozen=True)
class Lookup:
    """What a call runs."""

    origin: Literal["exact", "nearest", "default"]
    code: Compiled = field(repr=False)
    time_us: float | None = None
    """The time that tuning measured, for an exact record that has one."""

    @property
    def source(self) -> str:
        return self.code.program.source


class Selector:
    """One function's look-ups, and its memory of the untuned shapes that it has met."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._histories: Recent[tuple[str, Device], _History] = Recent(GRAPHS_PER_FUNCTION)
        forget_on_change(self)

    def select(self, graph: Graph, signature: Signature, device: Device) -> Lookup:
        """Asks the database, and lowers a schedule unless an earlier one serves. Compiles nothing."""
        matches = finder().matches(graph.key, signature, device)
        first = next(matches, None)
        if first and first.exact:
            try:
                code = _lower(concretize(graph, signature), device, first.best.steps, _replay)
                return Lookup("exact", code, first.best.time_us)
            except Exception as error:  # a record is outside data, and may fail in any way
                finder().report_damage(error)
        history = self._histories.get((graph.key, device))
        if history is None:
            history = self._histories.keep((graph.key, device), _History(signature))
        return history.select(graph, signature, device, itertools.chain([first], matches) if first else None)

    def code_for_call(self, graph: Graph, signature: Signature, device: Device, words: Sequence[Any]) -> Compiled:
        """As `select`, for a call with these `words` as its inputs, which counts as a miss if it is not tuned."""
        found = self.select(graph, signature, device)
        if found.origin != "exact" and os.environ.get("AUTOFUSE_RECORD_MISSES") == "1":
            inputs = zip(graph.inputs, words, strict=True)
            values = [word if isinstance(node, Parameter) else None for node, word in inputs]
            finder().record_miss(Problem(self._name, graph, signature, device, values))
        return found.code if found.origin == "default" else _compilable(found.code)

    def forget(self) -> None:
        self._histories.clear()


class _History:
    """The untuned calls of one graph on one device model."""

    def __init__(self, first: Signature) -> None:
        self._first = first
        self._dynamic: frozenset[Slot] = frozenset()
        self._made: list[_Shared] = []

    def select(self, graph: Graph, signature: Signature, device: Device, matches: Iterable[Match] | None) -> Lookup:
        self._dynamic |= varying(self._first, signature)
        concrete = functools.cache(lambda: concretize(graph, signature, self._dynamic))
        has_records = matches is not None
        for shared in self._made:
            if shared.had_records >= has_records and shared.serves(signature, concrete):
                return shared.found
        nearest = _nearest(concrete(), device, matches or ())
        found = nearest or Lookup("default", _lower(concrete(), device, {}, _propose))
        self._made = [*self._made[1 - KERNELS_PER_GRAPH :], _Shared(found, has_records)]
        return found


class _Shared:
    """Kernels that were made for one untuned call, and may serve others."""

    def __init__(self, found: Lookup, had_records: bool) -> None:
        self.found, self.had_records = found, had_records  # whether the database had any for the graph at the time
        self._wastes_nothing: dict[tuple[int, ...], bool] = {}

    def serves(self, signature: Signature, concrete: Callable[[], Concrete]) -> bool:
        """Whether the kernels are right for a call, and use as much of its alignment as new ones would."""
        old = self.found.code.concrete
        pairs = zip(old.arrays, signature.layouts, strict=True)
        if any(array.alignment != layout.alignment for array, layout in pairs) or not old.accepts(signature):
            return False
        # Concretizing would be most of a new shape's cost, and sizes that are as even get the same answer.
        evenness = tuple(math.gcd(value, MAX_ALIGNMENT) for value in size_values(old.sizes, signature).values())
        if evenness not in self._wastes_nothing:
            factors, new = dict(old.sizes.values()), concrete().sizes.values()
            self._wastes_nothing[evenness] = all(factors.get(slot, factor) == factor for slot, factor in new)
        return self._wastes_nothing[evenness]


def _compilable(stored: Compiled) -> Compiled:
    """`stored`, or the default schedule if the native compiler rejects only the stored one."""
    try:
        stored.binary()
    except CompileError as error:
        default = _lower(stored.concrete, stored.device, {}, _propose)
        default.binary()
        finder().report_damage(error)
        return default
    return stored


def _nearest(concrete: Concrete, device: Device, matches: Iterable[Match]) -> Lookup | None:
    for match in matches:
        try:
            return Lookup("nearest", _transfer(concrete, device, match.best))
        except ScheduleError:
            continue
        except Exception as error:
            finder().report_damage(error)
    return None


def _transfer(concrete: Concrete, device: Device, best: Best) -> Compiled:
    """A search's choices adapt to another shape. A schedule written by hand has only its steps."""
    if best.choices is None:
        return _lower(concrete, device, best.steps, _replay)
    return _lower(concrete, device, best.choices, _propose)


def _propose(concrete: Concrete, device: Device, choices: Any) -> Compiled:
    proposal = propose(concrete, device, choices)
    return Compiled(proposal.schedule, proposal.program)


def _replay(concrete: Concrete, device: Device, steps: Any) -> Compiled:
    return Compiled(Schedule.from_json(concrete, device, steps))


def _lower(
    concrete: Concrete, device: Device, data: Any, build: Callable[[Concrete, Device, Any], Compiled]
) -> Compiled:
    key = concrete.traced.key, concrete.signature, tuple(concrete.sizes), device, json.dumps(data), build
    return _lowered.get(key) or _lowered.keep(key, build(concrete, device, data))
