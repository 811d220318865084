"""Finds the line of the user's code that an error is about."""

from __future__ import annotations

import dis
import linecache
import sys
import traceback
from collections.abc import Iterable
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any, NamedTuple

from autofuse.errors import AutofuseError
from autofuse.frontend.scope.libraries import is_library


class Place(NamedTuple):
    code: CodeType
    line: int

    def __str__(self) -> str:
        text = linecache.getline(self.code.co_filename, self.line).strip()
        return f"{self.code.co_filename}:{self.line}, in {self.code.co_name}{text and ': '}{text}"


def users_frame() -> FrameType | None:
    """The innermost frame that runs the user's code, unless the trace began further in."""
    frame: FrameType | None = sys._getframe(1)
    while frame and is_library(frame.f_globals):
        frame = None if _begins_trace(frame) else frame.f_back
    return frame


def current_place() -> Place | None:
    frames = takewhile(lambda item: not _begins_trace(item[0]), traceback.walk_stack(sys._getframe()))
    return _innermost(reversed(list(frames)))


def _begins_trace(frame: FrameType) -> bool:
    return dict.get(frame.f_globals, "__name__") == "autofuse.frontend.tracer"


def library_call() -> str | None:
    """The library function, written in Python, that the user's code is calling and that the trace does not know."""
    frame, user = sys._getframe(), users_frame()
    while frame.f_back and frame.f_back is not user:
        frame = frame.f_back
    package = frame.f_globals["__name__"].partition(".")[0].replace("numpy", "np")
    return f"{package}.{frame.f_code.co_qualname.removesuffix('.__call__')}" if user and package != "autofuse" else None


def assignment_to(name: str, codes: Iterable[CodeType]) -> Place | None:
    """Where one of `codes`, or a function nested in one, assigns a global or closure variable."""
    for code in codes:
        for instruction in dis.get_instructions(code):
            is_outer = instruction.opname == "STORE_GLOBAL" or (
                instruction.opname == "STORE_DEREF" and name in code.co_freevars
            )
            if is_outer and instruction.argval == name and instruction.positions:
                return Place(code, instruction.positions.lineno or code.co_firstlineno)
        if place := assignment_to(name, (inner for inner in code.co_consts if isinstance(inner, CodeType))):
            return place
    return None


def locate(error: Exception, function: Any, place: Place | None) -> None:
    """Adds `place` to the error, or else the user's innermost line, or else the line that defines the function."""
    place = place or _innermost(traceback.walk_tb(error.__traceback__))
    if not place and hasattr(function, "__code__"):
        place = Place(function.__code__, function.__code__.co_firstlineno)
    if isinstance(error, AutofuseError):
        error.args = (str(error).removesuffix(".") + (f".\n  at {place}" if place else "."),)
    elif place:
        error.add_note(f"  at {place}")


def _innermost(frames: Iterable[tuple[FrameType, int]]) -> Place | None:
    """An installed package is traced like the user's own code, but the line that calls it is the one to change."""
    places = [Place(frame.f_code, line) for frame, line in frames if not is_library(frame.f_globals)]
    own = [place for place in places if "-packages" not in place.code.co_filename]
    return (own or places)[-1] if places else None
