"""Turns what a traced function returned into graph outputs, and into code that rebuilds it around real arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autofuse.frontend.array import Array
from autofuse.frontend.masked import Unsized
from autofuse.frontend.operands import as_array
from autofuse.frontend.recording import Recording
from autofuse.frontend.scalar import Scalar
from autofuse.frontend.scope.proxies import MISSING, is_watched, state_of, unwrapped
from autofuse.frontend.source import Source
from autofuse.frontend.trees import assemble, is_container
from autofuse.ir.graph import Output


class Results:
    def __init__(self, recording: Recording, passed: Sequence[Any], result: Any) -> None:
        """`passed` holds the stand-ins that the function got for its leaves."""
        self._recording, self._source = recording, Source()
        self._positions = {id(leaf): position for position, leaf in enumerate(passed)}
        self._returned: dict[int, tuple[Array, str]] = {}
        self.outputs: list[Output] = []
        body = [f"return {self._expression(result)}"]
        self.rebuild: Callable[..., Any] = self._source.define("rebuild(outputs, leaves, scalars)", body)

    def _expression(self, value: Any) -> str:
        name, kind = self._source.name, type(value)
        real = self._recording.watcher.real(value)
        if isinstance(value, Unsized):
            raise value.refusal()
        if isinstance(value, Scalar):
            return f"scalars[{self._recording.host.export(value)}]"
        if (isinstance(value, Array) or real is not MISSING) and id(value) in self._positions:
            return f"leaves[{self._positions[id(value)]}]"
        if is_watched(value) and state_of(value)[2]:
            return self._object(unwrapped(value))
        if real is not MISSING:
            return name(real)
        if isinstance(value, Array) or kind is np.ndarray:
            return self._array(as_array(self._recording, value))
        if is_container(kind):
            keys, children = (tuple(value), value.values()) if isinstance(value, dict) else ((), value)
            listed = "".join(f"{self._expression(child)}, " for child in children)
            keys = self._recording.watcher.lower(keys)
            return f"({listed})" if kind is tuple else f"{name(assemble)}({name(kind)}, {name(keys)}, {listed})"
        if (kind.__module__ == "types" and hasattr(value, "__dict__")) or dataclasses.is_dataclass(kind):
            return self._object(value)
        if isinstance(value, dict | list | set | slice) or hasattr(kind, "__next__"):
            raise self._recording.refusal(f"a {kind.__name__} cannot be returned. Return a tuple, list or dict")
        return name(value)

    def _array(self, array: Array) -> str:
        if id(array) not in self._returned:
            text = f"outputs[{len(self.outputs)}]"
            self._returned[id(array)] = array, f"{self._source.name(_scalar)}({text})" if array.is_scalar else text
            self.outputs.append(Output(array.node, array.order))
        return self._returned[id(array)][1]

    def _object(self, instance: Any) -> str:
        names = vars(instance) if hasattr(instance, "__dict__") else instance.__slots__
        attributes = self._expression({name: getattr(instance, name) for name in names})
        return f"{self._source.name(_instance)}({self._source.name(type(instance))}, {attributes})"


def _scalar(array: Any) -> Any:
    return array[()] if type(array) is np.ndarray else array


def _instance(kind: Any, attributes: dict[str, Any]) -> Any:
    instance = kind.__new__(kind)
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
    return instance
