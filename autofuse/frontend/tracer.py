"""Runs a NumPy function on stand-ins and records it as a graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autofuse.frontend import functions as functions  # fills the table of implementations
from autofuse.frontend.arguments import ArrayInfo, Describe
from autofuse.frontend.places import locate
from autofuse.frontend.promotion import is_supported
from autofuse.frontend.recording import Recording
from autofuse.frontend.results import Results
from autofuse.frontend.scalar import Traced
from autofuse.frontend.trace import Trace, kind_of
from autofuse.frontend.trees import Structure, flatten, unflatten
from autofuse.ir.graph import Output


def is_traced(value: Any) -> bool:
    return isinstance(value, Traced)


def trace(function: Callable[..., Any], structure: Structure, leaves: Sequence[Any], describe: Describe) -> Trace:
    """Traces a call. `leaves` and `structure` are the flattened `(args, kwargs)`.

    Raises:
        TraceError: the function does something that a graph cannot record. It names the user's line.
        Exception: whatever NumPy or the function itself would raise, with the line as a note.
    """
    infos = [describe(leaf) for leaf in leaves]
    recording = Recording(infos, describe)
    try:
        passed = [_stand_in(recording, position, leaves[position], info) for position, info in enumerate(infos)]
        args, kwargs = arguments = unflatten(structure, passed)
        result = recording.watcher.lift(function)(*args, **kwargs)
        if recording.refused:
            raise recording.refused
        after, new_structure = flatten(arguments)
        if new_structure != structure or not all(map(operator.is_, after, passed)):
            raise recording.refusal(
                "a list or dict argument cannot be changed. Update its arrays in place, as in d[key][...] = value, "
                "or return a new one"
            )
        recording.watcher.write_back()
        return _finish(recording, Results(recording, passed, result), tuple(map(kind_of, leaves, infos)))
    except Exception as error:
        locate(recording.refused or error, function, recording.refused_at)
        if recording.refused and recording.refused is not error:  # NumPy may replace it with an error of its own
            raise recording.refused from None
        raise
    finally:
        recording.is_active = False


def _stand_in(recording: Recording, position: int, leaf: Any, info: ArrayInfo | None) -> Any:
    if info:
        return recording.argument(position, info)
    if type(leaf) in (int, float) or (isinstance(leaf, np.generic) and is_supported(leaf.dtype)):
        return recording.host.argument(position, leaf)
    recording.host.require_argument(position, leaf)
    return recording.watcher.lift(leaf)


def _finish(recording: Recording, results: Results, kinds: tuple[Any, ...]) -> Trace:
    # A real array that is still alive came from somewhere that no stand-in covers, and may yet be changed.
    for array in {id(array): array for reference in recording.copied if (array := reference()) is not None}.values():
        recording.contents(array)
    outputs, copies, in_place = list(results.outputs), [], []
    places = {source: place for place, source in enumerate(recording.sources) if type(source) is int}
    for storage in recording.written:
        position = recording.external[storage]
        if storage in recording.overlapping:
            copies.append((len(outputs), position))
            outputs.append(Output(storage.value))
        else:
            in_place.append(Output(storage.value, into=places[position]))
    first_scalar = len(recording.infos)
    sources = [s if type(s) is int else first_scalar + recording.host.export(s) for s in recording.sources]  # type: ignore[arg-type]
    specialize, is_stale, integers, example_scalars = recording.host.finish()
    return Trace(
        graph=recording.builder.finish([*outputs, *in_place]),
        sources=tuple(sources),
        integers=tuple(first_scalar + place for place in integers),
        captured=tuple(recording.captured),
        updated=tuple(recording.external[storage] for storage in recording.written),
        copies=tuple(copies),
        example_scalars=example_scalars,
        rebuild=results.rebuild,
        is_stale=is_stale,
        kinds=kinds,
        infos=tuple(recording.infos),
        pins_layout=recording.pins_layout,
        specialize=specialize,
    )
