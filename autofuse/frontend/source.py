"""Small generated Python functions, for the parts of a call that must take nanoseconds."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any


class Source:
    """Objects enter the text only as generated names, so nothing of the user's is ever parsed."""

    def __init__(self) -> None:
        self._namespace: dict[str, Any] = {}
        self._weak: set[str] = set()

    def name(self, value: Any) -> str:
        name = f"c{id(value):x}"
        return f"{name}()" if name in self._weak else self._held(name, value)

    def weaken(self, value: Any) -> None:
        """From now on the text does not keep `value` alive, and reads None in its place once it has gone."""
        self._weak.add(self._held(f"c{id(value):x}", weakref.ref(value)))

    def _held(self, name: str, value: Any) -> str:
        self._namespace[name] = value
        return name

    def define(self, header: str, body: Iterable[str]) -> Any:
        """The function `def {header}:` with the lines of `body`."""
        defined: dict[str, Any] = {}
        text = "\n".join([f"def {header}:", *indented(body)])
        exec(compile(text, "<autofuse trace>", "exec"), self._namespace, defined)
        [function] = defined.values()
        return function


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def or_else(result: str, lines: Iterable[str]) -> list[str]:
    """`lines`, returning `result` if they raise."""
    return ["try:", *indented(lines), "except Exception:", f"    return {result}"]
