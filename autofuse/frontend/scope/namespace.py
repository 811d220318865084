"""The globals and builtins of a traced function's copy."""

from __future__ import annotations

import builtins
import dis
import sys
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from types import CodeType, MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from autofuse.frontend.array import Array
from autofuse.frontend.places import users_frame
from autofuse.frontend.scalar import Scalar, is_number
from autofuse.frontend.scope.proxies import MISSING, is_watched, opened, unwrapped

if TYPE_CHECKING:
    from autofuse.frontend.scope.watcher import Watcher

_CALLS = {"CALL", "CALL_KW", "CALL_FUNCTION_EX"}


class Globals(dict[str, Any]):
    """Holds only what the function assigns. Every other name is read from the real globals, under a guard."""

    def __init__(self, watcher: Watcher, real: dict[str, Any]) -> None:
        def watched_import(name: str, _: Any = None, *args: Any, **kwargs: Any) -> Any:
            return watcher.lift(builtins.__import__(name, real, *args, **kwargs))

        # The interpreter reads these without asking `__missing__`.
        self.fixtures: dict[str, Any] = {
            "__name__": real.get("__name__"),
            "__file__": real.get("__file__"),
            "__builtins__": _Builtins(self, watched_import),
            "__warningregistry__": {},
        }
        super().__init__(self.fixtures)
        self.watcher, self.real = watcher, real

    def __missing__(self, name: str) -> Any:
        value = self.real.get(name, MISSING)
        self.watcher.host.watch("{}.get({}, {})", value, self.real, name, MISSING)
        return self.watcher.lift_loaded(vars(builtins)[name] if value is MISSING else value)

    def __contains__(self, name: object) -> bool:
        self.watcher.host.watch("({} in {})", name in self.real, name, self.real)
        return super().__contains__(name) or name in self.real

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def write_back(self) -> None:
        self.real.update({name: self.watcher.lower(self[name], name) for name in self.keys() - self.fixtures.keys()})


class _Builtins(dict[str, Any]):
    """A class body and `eval` do not ask the globals for what is missing, but they do ask the builtins."""

    def __init__(self, namespace: Globals, importer: Callable[..., Any]) -> None:
        super().__init__(vars(builtins), __import__=importer)
        self._namespace = namespace

    def __missing__(self, name: str) -> Any:
        return self._namespace[name]


def is_about_to_be_called() -> bool:
    """Whether the name that the user's code is loading is the `f` of a call `f(...)`.

    `float` and `np.float32` need stand-ins only there. As dtypes, and in `is` or `isinstance`, they must be real.
    """
    frame = users_frame()
    return frame is not None and frame.f_lasti in _callees(frame.f_code)


@lru_cache(maxsize=1024)
def _callees(code: CodeType) -> set[int]:
    """The instructions for which the smallest larger expression that starts at the same place is a call.

    Each counts with the offsets of its inline cache, where Python 3.12 leaves `f_lasti` once the code is warm.
    """
    starting: dict[Any, list[tuple[Any, dis.Instruction]]] = {}
    instructions = list(dis.get_instructions(code))
    for instruction in instructions:
        if (span := instruction.positions) and span.col_offset is not None:
            end = span.end_lineno, span.end_col_offset
            starting.setdefault((span.lineno, span.col_offset), []).append((end, instruction))
    callees = set()
    for group in starting.values():
        for call_end in {end for end, instruction in group if instruction.opname in _CALLS}:
            callee_end = max((end for end, _ in group if end < call_end), default=None)
            callees |= {instruction.offset for end, instruction in group if end == callee_end}
    pairs = pairwise(instruction.offset for instruction in instructions)
    return {offset for start, end in pairs if start in callees for offset in range(start, end)}


def callee_for(watcher: Watcher, function: Any) -> Callable[..., Any] | None:
    """A version of a builtin or a scalar type that keeps traced values traced."""
    host = watcher.host

    def length(value: Any) -> Any:
        return value.length() if isinstance(value, Array) else len(value)

    def class_of(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 1:
            return type(*args, **kwargs)
        return watcher.lift(args[0].__class__ if isinstance(args[0], Array | Scalar) else type(unwrapped(args[0])))

    def parent(*args: Any) -> Any:
        frame = sys._getframe(1)
        kind, instance = args or (frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]])
        real = super(unwrapped(kind), unwrapped(instance))
        return _Parent(get=lambda name: _bound(watcher, real, name, instance)) if is_watched(instance) else real

    def extreme(*args: Any, **options: Any) -> Any:
        """Comparing would guard which float is the greater. Sizes do compare, so that the graph can follow them."""
        is_float = all(map(is_number, args)) and not all(isinstance(arg, int) for arg in args)
        return host.apply(function, *args) if is_float and not options else function(*args, **options)

    def convert(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or kwargs:
            return function(*args, **kwargs)
        [value] = opened(args)
        if isinstance(value, Scalar):
            return value if type(value.example) is function else host.apply(function, value)
        if function in (int, float) or is_number(value) or isinstance(value, str):
            return function(value)
        array = watcher.recording.call(np.asarray, value, function)
        return array if array.ndim else array[()]

    if isinstance(function, type) and (function in (int, float) or issubclass(function, np.generic)):
        return convert
    return {id(len): length, id(type): class_of, id(super): parent, id(max): extreme, id(min): extreme}.get(
        id(function)
    )


class _Parent(SimpleNamespace):
    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, "get")(name)


def _bound(watcher: Watcher, parent: Any, name: str, instance: Any) -> Any:
    value = getattr(parent, name)
    return MethodType(watcher.lift(value.__func__), instance) if isinstance(value, MethodType) else watcher.lift(value)
