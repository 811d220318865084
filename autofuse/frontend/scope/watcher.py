"""Carries values between the real world and a trace: `lift` on the way in, `lower` on the way out."""

from __future__ import annotations

import argparse
import enum
import functools
import inspect
import io
import threading
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autofuse.frontend.array import Array
from autofuse.frontend.masked import Unsized
from autofuse.frontend.places import assignment_to, users_frame
from autofuse.frontend.promotion import is_supported
from autofuse.frontend.scalar import Scalar, Traced
from autofuse.frontend.scope import libraries
from autofuse.frontend.scope.libraries import is_library, is_library_class
from autofuse.frontend.scope.namespace import Globals, callee_for, is_about_to_be_called
from autofuse.frontend.scope.proxies import CONTAINERS, MISSING, is_watched, release, watched
from autofuse.frontend.scope.routed import Routed, Unrepeatable, on_numbers
from autofuse.frontend.trees import assemble, is_container, map_leaves

if TYPE_CHECKING:
    from autofuse.frontend.recording import Recording

_PLAIN = (int, float, complex, str, bytes, type(None), range, np.generic, np.dtype, enum.Enum, BaseException)
_NAMESPACES = (ModuleType, SimpleNamespace, argparse.Namespace, threading.local)
_STATEFUL = ("torch.nn.modules", "torch.optim")  # libraries' objects that users keep their own state in
_CACHED_FUNCTION = type(functools.cache(len))


class _Cell(NamedTuple):
    name: str
    real: CellType
    copy: CellType
    before: Any  # what the copy held at first


class Watcher:
    def __init__(self, recording: Recording) -> None:
        self.recording, self.host = recording, recording.host
        self._lifted: dict[int, Any] = {}  # by the id of the real value, so that `is` keeps its meaning
        self._real: dict[int, Any] = {}  # by the id of the stand-in
        self._alive: list[Any] = []  # so that no id is used twice
        self._globals: dict[int, Globals] = {}
        self._cells: dict[int, _Cell] = {}
        self._codes: list[CodeType] = []  # of the functions that were copied
        self._interned: dict[tuple[int, ...], list[Any]] = {}
        self._noticed: set[CodeType] = set()

    def lift(self, value: Any) -> Any:
        """The stand-in for a real value, or the value itself if it needs none."""
        if isinstance(value, Traced) or id(value) in self._real or issubclass(type(value), _PLAIN):
            return value
        if id(value) not in self._lifted:
            self._remember(value, self._stand_in(value))
        return self._lifted[id(value)]

    def lift_loaded(self, value: Any) -> Any:
        """As `lift`, for a global or an attribute at the moment that the user's code loads it."""
        callee = callee_for(self, value) if callable(value) and not is_watched(value) else None
        return callee if callee and (value is super or is_about_to_be_called()) else self.lift(value)

    def lower(self, tree: Any, variable: str | None = None) -> Any:
        """The real value to leave in the function's surroundings, perhaps in a global or closure `variable`."""

        def real(value: Any) -> Any:
            if is_watched(value):
                release(value)
            if id(value) in self._real:
                return self._real[id(value)]
            if isinstance(value, Unsized):
                raise value.refusal()
            if isinstance(value, Array):
                if not self.recording.is_known(value):
                    raise self.recording.refusal(
                        f"{value!r} cannot be kept outside the function. Return it, or write it into an array that "
                        "exists already, as in state[...] = value",
                        assignment_to(variable, self._codes) if variable else None,
                    )
                return self.recording.known_value(value, "keeping it")
            return value.fixed() if isinstance(value, Scalar) else value

        return map_leaves(real, tree)

    def adopt(self, instance: Any) -> Any:
        """The stand-in for an object that the traced function is creating."""
        return self._remember(instance, watched(self, instance, is_local=True))

    def real(self, value: Any) -> Any:
        """What `value` stands for, or MISSING if it is no stand-in."""
        return self._real.get(id(value), MISSING)

    def interned(self, items: list[Any]) -> list[Any]:
        """One list for equal snapshots, so that reading a container twice adds one guard."""
        return self._interned.setdefault(tuple(map(id, items)), items)

    def is_users(self, value: Any) -> bool:
        function = value.__func__ if isinstance(value, MethodType) else value
        return isinstance(function, FunctionType) and not is_library(function.__globals__)

    def notice_caller(self) -> None:
        """Guards user code that runs without stand-ins, as an enum's method does.

        Its globals are guarded by name. If it can reach anything more that may change, each call traces again.
        """
        frame = users_frame()
        if not frame or isinstance(frame.f_globals, Globals) or frame.f_code in self._noticed:
            return
        code, real = frame.f_code, frame.f_globals
        self._noticed.add(code)
        names = real.keys() & code.co_names
        for name in names:
            self.host.watch("{}.get({}, {})", real[name], real, name, MISSING)
        if set(code.co_freevars) - {"__class__"} or not all(_is_inert(real[name]) for name in names):
            self.host.watch("False", True)

    def write_back(self) -> None:
        """Carries out the function's assignments to globals and closure variables."""
        for namespace in self._globals.values():
            namespace.write_back()
        for name, real, copy, before in self._cells.values():
            if (now := _contents(copy)) is not before and now is not MISSING:
                real.cell_contents = self.lower(now, name)

    def _remember(self, value: Any, stand_in: Any) -> Any:
        self._lifted[id(value)] = stand_in
        self._real.setdefault(id(stand_in), value)
        self._alive.append(value)
        return stand_in

    def _stand_in(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, tuple):
            return assemble(kind, (), *map(self.lift, value)) if is_container(kind) else value
        if isinstance(value, CONTAINERS + _NAMESPACES):
            return watched(self, value)
        if hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__"):
            return self._array(value)
        if libraries.is_unrepeatable(value) or (isinstance(value, Iterator) and not isinstance(value, io.IOBase)):
            return Unrepeatable(self.recording, libraries.display_name(value))
        if isinstance(value, type):
            is_plain = is_library_class(value) or issubclass(value, (*_PLAIN, tuple))
            return value if is_plain else watched(self, value)
        if isinstance(value, MethodType):
            return MethodType(self.lift(value.__func__), self.lift(value.__self__))
        if isinstance(value, functools.partial):
            keywords = self.lift(value.keywords) if value.keywords else {}
            return functools.partial(self.lift(value.func), *self.lift(value.args), **keywords)
        if self.is_users(value):
            return value if isinstance(value.__globals__, Globals) else self._copy(value)
        if not is_library_class(kind) or kind.__module__.startswith(_STATEFUL):
            return watched(self, value)
        if libraries.indexer_name(value):
            return Routed(self.recording, value)
        return self._library_callable(value) if callable(value) else value

    def _array(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and not is_supported(value.dtype):
            return self.recording.contents(value)
        info = self.recording.describe(value)
        return self.recording.capture(value, info) if info else value

    def _library_callable(self, function: Any) -> Any:
        package = libraries.module_of(function).partition(".")[0]
        if type(function).__module__.startswith("autofuse.") and hasattr(function, "__wrapped__"):
            return self.lift(function.__wrapped__)  # a jitted helper joins the trace
        if isinstance(function, _CACHED_FUNCTION):
            return lambda *args, **kwargs: self.lift(function(*self.lower(args), **self.lower(kwargs)))
        if package == "math":
            return on_numbers(self.recording, function)
        if isinstance(function, FunctionType) and self.is_users(inspect.unwrap(function)):
            return self._rewrapped(function)
        if (mirrored := libraries.canonical(function)) is not function:
            return self.lift(mirrored)
        if package == "cupy" and getattr(function, "__name__", None) == "get_array_module":
            return lambda *arrays: self.lift(np)
        is_routed = package in libraries.ARRAY_LIBRARIES or isinstance(function, np.ufunc | np.vectorize)
        return Routed(self.recording, function) if is_routed else function

    def _rewrapped(self, wrapper: Any) -> FunctionType:
        """What a library's decorator, such as `np.errstate`, made of the user's function, around its stand-in."""
        wrapped = wrapper.__wrapped__
        cells = (CellType(self.lift(wrapped)) if _contents(c) is wrapped else c for c in wrapper.__closure__ or ())
        copy = FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, tuple(cells))
        copy.__kwdefaults__ = wrapper.__kwdefaults__
        return copy

    def _copy(self, function: FunctionType) -> FunctionType:
        real = function.__globals__
        self._codes.append(function.__code__)
        if id(real) not in self._globals:
            self._globals[id(real)] = Globals(self, real)
        unfilled: list[tuple[str, CellType]] = []
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self._cells:
                self._cells[id(cell)] = _Cell(name, cell, CellType(), MISSING)
                unfilled.append((name, cell))
        closure = tuple(self._cells[id(cell)].copy for cell in function.__closure__ or ())
        copy = FunctionType(function.__code__, self._globals[id(real)], function.__name__, None, closure)
        self._remember(function, copy)  # before the cells, which may lead back to it
        for name, cell in unfilled:
            if (value := _contents(cell)) is not MISSING:
                self.host.watch("{}.cell_contents", value, cell)
                shadow = self._cells[id(cell)].copy
                shadow.cell_contents = value if name == "__class__" else self.lift(value)
                self._cells[id(cell)] = _Cell(name, cell, shadow, shadow.cell_contents)
        self.host.watch("{}.__code__", function.__code__, function)  # notebooks reload a function by replacing it
        if function.__defaults__:
            self.host.watch("{}.__defaults__", function.__defaults__, function)
            copy.__defaults__ = self.lift(function.__defaults__)
        if function.__kwdefaults__:
            copy.__kwdefaults__ = dict(self.lift(function.__kwdefaults__).items())
        if vars(function):
            vars(copy).update(self.lift(vars(function)).items())
        return copy


def _is_inert(value: Any) -> bool:
    """Whether nothing behind a value can change unnoticed. The contents of an array are guarded where it is used."""
    if isinstance(value, ModuleType):
        return is_library(vars(value)) and not libraries.is_unrepeatable(value)
    return isinstance(value, (*_PLAIN, enum.EnumType, np.ndarray, np.ufunc))


def _contents(cell: CellType) -> Any:
    with suppress(ValueError):
        return cell.cell_contents
    return MISSING
