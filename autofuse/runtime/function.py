"""Calls a NumPy function through its traces.

A warm call reads its arguments into a key, and follows the route kept under that key. Only a call that finds none
traces, asks the database or compiles. Nothing here takes a lock, so `fork` can leave none held: threads that race on a
cold call each do its work.
"""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from autofuse.frontend import tracer
from autofuse.frontend.arguments import ArrayInfo, Describe
from autofuse.frontend.trace import Plan
from autofuse.frontend.trees import Structure, flatten, unflatten
from autofuse.runtime.arrays import describe, home_of
from autofuse.runtime.calls import Calls, Known, Words, reader_for, readers
from autofuse.runtime.errors import ArgumentError
from autofuse.runtime.foreign import adopt, hand_back, is_foreign
from autofuse.runtime.routes import MISS, KeptTrace, Route
from autofuse.runtime.selection import CodeForCall, forget_on_change

TRACES_PER_FUNCTION = 128
ROUTES_PER_KEY = 16

_Run = Callable[[Sequence[Any], Words], Any]
_Routes = Known[tuple[_Run, ...]]

functions: WeakValueDictionary[str, TracedFunction] = WeakValueDictionary()
"""By handle, since the graphs of `torch.compile` can hold text but not objects."""
_serials = itertools.count()


class TracedFunction:
    """`code_for_call` decides which kernels a graph runs."""

    def __init__(self, name: str, function: Callable[..., Any], code_for_call: CodeForCall) -> None:
        self.name, self._function, self._code_for_call = name, function, code_for_call
        self._traces: list[tuple[Structure, KeptTrace]] = []  # the newest first
        self._calls: Calls[tuple[_Run, ...]] = Calls()
        self.revision = 0
        """Counts the times that something which the function reads from its surroundings was found changed."""
        self._handle = f"{name} {next(_serials)}"
        functions[self._handle] = self
        forget_on_change(self)

    def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            from autofuse.runtime.pytorch.compiling import call_while_compiling

            return call_while_compiling(self._handle, args, kwargs)
        leaves: Sequence[Any] = (*args, *kwargs.values()) if kwargs else args
        names, known = tuple(kwargs) if kwargs else None, self._calls.last
        if known.detail != names or (words := known.match(leaves)) is None:
            known, leaves, words = self._recognise(args, kwargs, leaves, names)
        for run in known.kept or ():
            if (result := run(leaves, words)) is not MISS:
                return result
        return self._call_cold(known, args, kwargs, words)

    def find_trace(
        self, structure: Structure, leaves: Sequence[Any], describe: Describe
    ) -> tuple[KeptTrace, Plan | None, tuple[Any, ...]]:
        """A trace that serves these arguments, made now if need be, with its plan and its scalars for them."""
        infos = list(map(describe, leaves))
        self._drop_stale_traces()
        for traced_structure, kept in self._traces:
            plan = _plan(kept, leaves, infos) if traced_structure == structure else None
            if plan and (scalars := plan.scalars(leaves)) is not None:
                return kept, plan, scalars
        kept = KeptTrace(tracer.trace(self._function, structure, leaves, _refusing_foreign(describe)))
        self._traces = [(structure, kept), *self._traces[: TRACES_PER_FUNCTION - 1]]
        return kept, kept.trace.plan(leaves, infos), kept.trace.example_scalars

    def forget(self) -> None:
        """Makes the next calls look their schedules up again."""
        self._calls.clear()

    def _recognise(
        self, args: Sequence[Any], kwargs: dict[str, Any], values: Sequence[Any], nesting: Hashable
    ) -> tuple[_Routes, Sequence[Any], Words]:
        # Readers are only ever made for leaves, so finding one shows that no argument is a container.
        leaves, read = values, readers.get(tuple(map(type, values)))
        if read is None:
            leaves, structure = flatten((args, kwargs))
            read, nesting = reader_for(leaves), nesting if _are_same(values, leaves) else structure
        try:
            known, words = self._calls.find(read, leaves, nesting)
        except RuntimeError:
            for leaf in leaves:
                describe(leaf)  # has a better message
            raise
        return known, leaves, words

    def _call_cold(self, known: _Routes, args: Sequence[Any], kwargs: dict[str, Any], words: Words) -> Any:
        leaves, structure = flatten((args, kwargs))
        if any(map(tracer.is_traced, leaves)):
            return self._function(*args, **kwargs)
        if not _are_same(leaves, list(map(adopt, leaves))):
            run = _keep_route(known, lambda leaves, words: self._call_adopted(structure, leaves))
            return run(leaves, words)
        infos = list(map(describe, leaves))
        home_of(self.name, leaves)
        kept, plan, scalars = self.find_trace(structure, leaves, describe)
        route = Route(self.name, kept, plan, leaves, infos, self._code_for_call)
        _keep_route(known, route.run)
        return route.run(leaves, words, scalars)

    def _call_adopted(self, structure: Structure, leaves: Sequence[Any]) -> Any:
        adopted = list(map(adopt, leaves))
        return hand_back(self.call(*unflatten(structure, adopted)), leaves, adopted)

    def _drop_stale_traces(self) -> None:
        """They would keep alive the arrays that they captured."""
        traces = self._traces
        fresh = [(structure, kept) for structure, kept in traces if not kept.is_stale()]
        if len(fresh) < len(traces):
            self._traces = fresh
            self.revision += 1
            self.forget()


def _keep_route(known: _Routes, run: _Run) -> _Run:
    known.kept = (run, *(known.kept or ())[: ROUTES_PER_KEY - 1])
    return run


def _plan(kept: KeptTrace, leaves: Sequence[Any], infos: Sequence[ArrayInfo | None]) -> Plan | None:
    """None also if the trace would write to a read-only argument: tracing again reports that from the user's line."""
    writes_read_only = any(info and not info.writable and at in kept.trace.updated for at, info in enumerate(infos))
    return None if writes_read_only else kept.trace.plan(leaves, infos)


def _refusing_foreign(describe: Describe) -> Describe:
    def checked(value: Any) -> ArrayInfo | None:
        if is_foreign(value):
            raise ArgumentError(
                f"a {type(value).__name__} cannot come from a global or closure. Pass it as an argument"
            )
        return describe(value)

    return checked


def _are_same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))
