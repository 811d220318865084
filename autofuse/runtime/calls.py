"""Recognises a call by the types, layouts and devices of its arguments.

That is much of a warm call, so it is straight-line code, written for each list of argument types.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

from autofuse.frontend.source import Source
from autofuse.ir.signature import MAX_ALIGNMENT
from autofuse.runtime.libraries import PYTORCH, library_of
from autofuse.runtime.recent import Recent

KEYS_PER_FUNCTION = 4096
MATCHERS_PER_KEY = 4  # PyTorch's guards also depend on the thread's modes, and refuse one tensor given twice

Kept = TypeVar("Kept")
Words = tuple[Any, ...]
"""The values of a call, with each array replaced by its address."""
Reader = Callable[..., tuple[Hashable, Words]]
"""Takes the values of a call. Returns a key to all but the contents of its arrays, and its words."""
Matcher = Callable[[Sequence[Any]], Words | None]
"""Returns the words of a call, if a reader would give it one particular key."""

readers: Recent[tuple[type, ...], Reader] = Recent(1024)
"""By the types of the values."""
_matcher_makers: Recent[tuple[type, ...], Callable[..., Matcher]] = Recent(1024)


class Known(Generic[Kept]):
    """What is `kept` for the calls of one key."""

    def __init__(self, detail: Hashable) -> None:
        self.detail = detail
        self.kept: Kept | None = None
        self.match: Matcher = lambda values: None
        self.matchers_made = 0


class Calls(Generic[Kept]):
    """The calls of one function. Most are like the `last`, and matching that is quicker than `find`."""

    def __init__(self) -> None:
        self._known: Recent[Hashable, Known[Kept]] = Recent(KEYS_PER_FUNCTION)
        self.last: Known[Kept] = Known(None)

    def find(self, read: Reader, values: Sequence[Any], detail: Hashable) -> tuple[Known[Kept], Words]:
        """`detail` is whatever else tells calls apart."""
        layouts, words = read(*values)
        key = read, detail, layouts
        known = self._known.get(key) or self._known.keep(key, Known(detail))
        if known is self.last and known.kept and known.matchers_made < MATCHERS_PER_KEY:
            known.match, known.matchers_made = _matcher_for(values), known.matchers_made + 1
        self.last = known
        return known, words

    def clear(self) -> None:
        self._known.clear()
        self.last = Known(None)


def reader_for(values: Sequence[Any]) -> Reader:
    types = tuple(map(type, values))
    return readers.get(types) or readers.keep(types, _write_reader(values))


def _write_reader(values: Sequence[Any]) -> Reader:
    names = [f"value{position}" for position in range(len(values))]
    source, key, words = Source(), "", ""
    lines = [f"{source.name(PYTORCH.refuse_recording)}()"] if PYTORCH in map(library_of, values) else []
    for name, library in zip(names, map(library_of, values), strict=True):
        if library:
            lines.append(f"{name}_at = {library.ADDRESS.format(name)}")
            key += f"{', '.join(library.KEY).format(name)}, {name}_at % {MAX_ALIGNMENT}, "
        words += f"{name}_at, " if library else f"{name}, "
    read: Reader = source.define(f"read({', '.join(names)})", [*lines, f"return ({key}), ({words})"])
    return read


def _matcher_for(values: Sequence[Any]) -> Matcher:
    types = tuple(map(type, values))
    return (_matcher_makers.get(types) or _matcher_makers.keep(types, _write_matcher_maker(values)))(*values)


def _write_matcher_maker(values: Sequence[Any]) -> Callable[..., Matcher]:
    """The maker notes the facts of one call, and the matcher compares those of another with them."""
    source, libraries = Source(), {f"value{position}": library_of(value) for position, value in enumerate(values)}
    names, tensors = ", ".join(libraries), ", ".join(name for name, each in libraries.items() if each is PYTORCH)
    facts, alignments, words = [], [], ""
    for name, library in libraries.items():
        if library is not PYTORCH:
            facts += [f"type({name})", *(part.format(name) for part in (library.KEY if library else ()))]
        if library:
            alignments.append(f"({name}_at := {library.ADDRESS.format(name)}) & {MAX_ALIGNMENT - 1}")
        words += f"{name}_at, " if library else f"{name}, "
    notes = [f"fact{number} = {fact}" for number, fact in enumerate(facts + alignments)]
    checks = [f"({fact}) == fact{number}" for number, fact in enumerate(facts + alignments)]
    if tensors:
        notes.append(f"guard = {source.name(PYTORCH.guard)}({tensors})")
        checks.insert(0, f"guard({tensors}) and not {source.name(PYTORCH.count_modes)}()")
    make: Callable[..., Matcher] = source.define(
        f"make({names})",
        [
            *notes,
            "def match(values):",
            f"    if len(values) == {len(values)}:",
            f"        [{names}] = values",
            f"        if {' and '.join(checks) or True}:",
            f"            return ({words})",
            "return match",
        ],
    )
    return make
