"""The way from the arguments of a traced function to its kernels, and from their outputs to its result."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

from autofuse.frontend.arguments import ArrayInfo
from autofuse.frontend.trace import Plan, Trace
from autofuse.ir.graph import Input
from autofuse.ir.signature import Signature
from autofuse.runtime.arrays import device_of, home_of, layout_of
from autofuse.runtime.calls import reader_for
from autofuse.runtime.gradients import gradients_for
from autofuse.runtime.launch import Launch, bind_launch
from autofuse.runtime.libraries import NUMPY, Gpu, Library, library_of
from autofuse.runtime.recent import Recent
from autofuse.runtime.selection import CodeForCall

MISS: Any = object()
"""What a route returns for a call that it does not serve."""
SIZES_PER_ROUTE = 1024


class KeptTrace:
    """A trace, with the state of the arrays that it captured."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._read = reader_for(trace.captured)
        self._layouts, _ = self._read(*trace.captured)
        self._uploaded: dict[tuple[Library, int], tuple[Any, ...]] = {}

    def is_stale(self) -> bool:
        return self.trace.is_stale() or self._read(*self.trace.captured)[0] != self._layouts

    def captured_on(self, library: Library, gpu: Gpu) -> tuple[Any, ...]:
        """In a call on a GPU, the NumPy arrays among the captured ones are the trace's own constants."""
        if gpu is None:
            return self.trace.captured
        if (library, gpu) not in self._uploaded:
            arrays = (library.copy_of(a, gpu) if library_of(a) is NUMPY else a for a in self.trace.captured)
            self._uploaded.setdefault((library, gpu), tuple(arrays))
        return self._uploaded[library, gpu]


def signature_of(trace: Trace, infos: Sequence[ArrayInfo | None], scalars: Sequence[Any]) -> Signature:
    """For a call whose leaves have these `infos`."""
    values: tuple[Any, ...] = (*infos, *trace.infos[len(infos) :], *scalars)
    arrays = (values[at] for node, at in zip(trace.graph.inputs, trace.sources, strict=True) if isinstance(node, Input))
    layouts = tuple(layout_of(info.shape, info.strides, info.address) for info in arrays)
    return Signature(layouts, tuple(values[at] for at in trace.integers))


class Route:
    """Serves the calls of one trace whose arrays have the dtypes, layouts and device of `leaves`. Holds no argument."""

    def __init__(
        self,
        name: str,
        kept: KeptTrace,
        plan: Plan | None,
        leaves: Sequence[Any],
        infos: Sequence[ArrayInfo | None],
        code_for_call: CodeForCall,
    ) -> None:
        self._name, self._plan, self._infos, self._code_for_call = name, plan, infos, code_for_call
        self._trace = trace = kept.trace
        self._library, self._gpu = home_of(name, leaves if any(infos) else trace.captured)
        self._captured = kept.captured_on(self._library, self._gpu)
        home_of(name, (*leaves, *self._captured))
        self._read_captured = reader_for(self._captured)
        self._captured_layouts, _ = self._read_captured(*self._captured)
        self._gradients = gradients_for(name, trace, (*leaves, *self._captured), self._library)
        self._integers = operator.itemgetter(*trace.integers) if trace.integers else None
        self._launches: Recent[Hashable, Launch] = Recent(SIZES_PER_ROUTE)

    def run(self, leaves: Sequence[Any], words: tuple[Any, ...], scalars: tuple[Any, ...] | None = None) -> Any:
        """The function's result, or MISS. The call that was traced passes its `scalars`, and is not checked."""
        trace, values, is_checked = self._trace, leaves, scalars is None
        if self._captured:
            layouts, addresses = self._read_captured(*self._captured)
            if layouts != self._captured_layouts:
                return MISS
            values, words = (*leaves, *self._captured), words + addresses
        if is_checked:
            plan = self._plan
            if plan is None or (scalars := plan.scalars(leaves)) is None:
                return MISS
            if trace.updated and not plan.same_overlap(words):
                return MISS
        assert scalars is not None
        words += scalars
        integers = self._integers and self._integers(words)
        launch = self._launches.get(integers) or self._launches.keep(integers, self._bind(words, scalars))
        if self._gradients and self._gradients.are_needed(values):
            signature = signature_of(trace, self._infos, scalars)
            outputs = self._gradients.record(partial(launch, words), (*values, *scalars), signature)
        else:
            outputs = launch(words)
        if trace.updated:
            self._finish_updates(values, outputs)
        return trace.rebuild(outputs, leaves, scalars)

    def _bind(self, words: Sequence[Any], scalars: Sequence[Any]) -> Launch:
        graph, sources = self._trace.graph, self._trace.sources
        signature = signature_of(self._trace, self._infos, scalars)
        if not graph.outputs:
            return lambda words: []
        code = self._code_for_call(graph, signature, device_of(self._gpu), [words[at] for at in sources])
        return bind_launch(self._name, graph, signature, code, self._library, self._gpu, sources)

    def _finish_updates(self, values: Sequence[Any], outputs: Sequence[Any]) -> None:
        for output, position in self._trace.copies:
            values[position][...] = outputs[output]
        for position in self._trace.updated:
            if library := library_of(values[position]):
                library.note_write(values[position])
