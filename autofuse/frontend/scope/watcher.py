"""Carries values between the real world and a trace: `lift` on the way in, `lower` on the way out."""

from __future__ import annotations

import argparse
import enum
import functools
import io
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from autofuse.frontend.array import Array
from autofuse.frontend.promotion import is_supported
from autofuse.frontend.scalar import Scalar, Traced, is_number
from autofuse.frontend.scope import libraries
from autofuse.frontend.scope.libraries import is_library, is_library_class
from autofuse.frontend.scope.namespace import Globals, callee_for, is_about_to_be_called, users_frame
from autofuse.frontend.scope.proxies import CONTAINERS, MISSING, is_watched, watched
from autofuse.frontend.trees import assemble, is_container, map_leaves

if TYPE_CHECKING:
    from autofuse.frontend.recording import Recording

_PLAIN = (int, float, complex, str, bytes, type(None), range, np.generic, np.dtype, np.ufunc, enum.Enum, BaseException)
_NAMESPACES = (ModuleType, SimpleNamespace, argparse.Namespace, threading.local)
_CACHED_FUNCTION = type(functools.cache(len))


class Watcher:
    def __init__(self, recording: Recording) -> None:
        self.recording, self.host = recording, recording.host
        self._lifted: dict[int, Any] = {}  # by the id of the real value, so that `is` keeps its meaning
        self._real: dict[int, Any] = {}  # by the id of the stand-in
        self._globals: dict[int, Globals] = {}
        self._cells: dict[int, tuple[CellType, CellType, Any]] = {}  # the real cell, its copy, and what that held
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
        return callee if callee and is_about_to_be_called() else self.lift(value)

    def lower(self, tree: Any) -> Any:
        """The real value to leave in the function's surroundings."""

        def real(value: Any) -> Any:
            if id(value) in self._real:
                return self._real[id(value)]
            if isinstance(value, Array):
                return self.recording.known_value(value, "storing it outside the function")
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
        """Guards the globals of user code that a library called back, and that so runs without stand-ins."""
        frame = users_frame()
        if frame and not isinstance(frame.f_globals, Globals) and frame.f_code not in self._noticed:
            self._noticed.add(frame.f_code)
            for name in frame.f_globals.keys() & frame.f_code.co_names:
                self.host.watch("{}.get({}, {})", frame.f_globals[name], frame.f_globals, name, MISSING)

    def write_back(self) -> None:
        """Carries out the function's assignments to globals and closure variables."""
        for namespace in self._globals.values():
            namespace.write_back()
        for real, copy, before in self._cells.values():
            if (now := _contents(copy)) is not before and now is not MISSING:
                real.cell_contents = self.lower(now)

    def _remember(self, value: Any, stand_in: Any) -> Any:
        self._lifted[id(value)], self._real[id(stand_in)] = stand_in, value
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
            return _Unrepeatable(self.recording, libraries.display_name(value))
        if isinstance(value, type):
            is_plain = is_library_class(value) or issubclass(value, (*_PLAIN, tuple))
            return value if is_plain else watched(self, value)
        if isinstance(value, MethodType):
            return MethodType(self.lift(value.__func__), self.lift(value.__self__))
        if isinstance(value, functools.partial):
            keywords = {name: self.lift(argument) for name, argument in value.keywords.items()}
            return functools.partial(self.lift(value.func), *self.lift(value.args), **keywords)
        if self.is_users(value):
            return value if isinstance(value.__globals__, Globals) else self._copy(value)
        if not is_library_class(kind):
            return watched(self, value)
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
            return _on_numbers(self.host.apply, function)
        if isinstance(mirrored := libraries.canonical(function), np.ufunc):
            return mirrored
        if package == "cupy" and function.__name__ == "get_array_module":
            return lambda *arrays: self.lift(np)
        if package in libraries.ARRAY_LIBRARIES and hasattr(function, "__name__"):
            return functools.update_wrapper(functools.partial(self.recording.call, function), function, updated=())
        return function

    def _copy(self, function: FunctionType) -> FunctionType:
        real = function.__globals__
        if id(real) not in self._globals:
            self._globals[id(real)] = Globals(self, real)
        unfilled: list[tuple[str, CellType]] = []
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self._cells:
                self._cells[id(cell)] = cell, CellType(), MISSING
                unfilled.append((name, cell))
        closure = tuple(self._cells[id(cell)][1] for cell in function.__closure__ or ())
        copy = FunctionType(function.__code__, self._globals[id(real)], function.__name__, None, closure)
        self._remember(function, copy)  # before the cells, which may lead back to it
        for name, cell in unfilled:
            if (value := _contents(cell)) is not MISSING:
                self.host.watch("{}.cell_contents", value, cell)
                shadow = self._cells[id(cell)][1]
                shadow.cell_contents = value if name == "__class__" else self.lift(value)
                self._cells[id(cell)] = cell, shadow, shadow.cell_contents
        self.host.watch("{}.__code__", function.__code__, function)  # notebooks reload a function by replacing it
        if function.__defaults__:
            self.host.watch("{}.__defaults__", function.__defaults__, function)
            copy.__defaults__ = self.lift(function.__defaults__)
        if function.__kwdefaults__:
            copy.__kwdefaults__ = dict(self.lift(function.__kwdefaults__).items())
        if vars(function):
            vars(copy).update(self.lift(vars(function)).items())
        return copy


class _Unrepeatable:
    """Stands for a source of random numbers, a clock or an iterator. Only using it is an error."""

    def __init__(self, recording: Recording, name: str) -> None:
        self._recording, self._name = recording, name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise self._recording.refusal(
            f"{self._name} gives a new value each time, but a trace would repeat the first one at every call. "
            "Draw the value outside the function and pass it in"
        )

    __getattr__ = __iter__ = __next__ = __call__


def _on_numbers(apply: Callable[..., Any], function: Any) -> Callable[..., Any]:
    """A function of the math module that keeps a traced number traced."""

    def call(*args: Any, **kwargs: Any) -> Any:
        result = apply(function, *args) if all(map(is_number, args)) and not kwargs else function(*args, **kwargs)
        return result.fixed() if isinstance(result, Scalar) and not is_number(result.example) else result

    return call


def _contents(cell: CellType) -> Any:
    with suppress(ValueError):
        return cell.cell_contents
    return MISSING
