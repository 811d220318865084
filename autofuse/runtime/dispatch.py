"""Calls graphs on flat arguments: the entry for front ends that do their own tracing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any

from autofuse.ir.device import Device
from autofuse.ir.graph import Graph
from autofuse.ir.signature import Signature
from autofuse.runtime.arrays import describe, device_of, home_of, layout_of
from autofuse.runtime.binary import Binary
from autofuse.runtime.calls import Calls, reader_for
from autofuse.runtime.compiler import find_compiler
from autofuse.runtime.cuda import runtime_api
from autofuse.runtime.errors import ArgumentError
from autofuse.runtime.function import TRACES_PER_FUNCTION
from autofuse.runtime.launch import Launch, bind_launch
from autofuse.runtime.libraries import PYTORCH, Gpu, Library
from autofuse.runtime.selection import Lookup, Selector, forget_on_change

_Neighbour = tuple[int, int, range, bool]
"""An updated and another argument, the distances at which they may meet, and whether the other is updated too."""


class GraphFunction:
    """Takes the inputs of a graph and then its size arguments. Returns new arrays for its outputs without `into`.

    `trace` gets the same arguments whenever no graph so far accepts them. It must give the same number of inputs
    each time, and may depend on no parameter's value. `device`, a torch.device, is for graphs that have no array input.
    Gradients are the caller's business. A tensor that overlaps an input with `into` is read as it was before the call.
    """

    def __init__(self, name: str, trace: Callable[..., Graph], device: Any = None) -> None:
        self.name, self._trace, self._device = name, trace, device
        self._selector = Selector(name)
        self._graphs: list[Graph] = []
        self._input_count: int | None = None
        self._calls: Calls[tuple[Launch, list[_Neighbour]]] = Calls()
        forget_on_change(self)

    def __call__(self, *args: Any) -> list[Any]:
        if self._input_count is None:
            self._graph_for(args)
        sizes, known = args[self._input_count :], self._calls.last
        if known.detail != sizes or (words := known.match(args)) is None:
            known, words = self._calls.find(reader_for(args), args, sizes)
        if known.kept is None:
            known.kept = self._bind(args, words)
        launch, neighbours = known.kept
        for written, other, near, is_written_too in neighbours:
            if words[other] - words[written] in near and _overlap(args[written], args[other]):
                if is_written_too:
                    raise ArgumentError(f"Two tensors that {self.name} updates share memory. Clone one of them.")
                return self(*args[:other], args[other].clone(), *args[other + 1 :])
        return launch(words)

    def lookup(self, *args: Any) -> Lookup:
        """What a call with these arguments runs."""
        return self._selector.select(*self._graph_for(args), device_of(self._home(args)[1]))

    def forget(self) -> None:
        self._calls.clear()

    def _bind(self, args: Sequence[Any], words: Sequence[Any]) -> tuple[Launch, list[_Neighbour]]:
        graph, signature = self._graph_for(args)
        library, gpu = self._home(args)
        code = self._selector.code_for_call(graph, signature, device_of(gpu), words[: len(graph.inputs)])
        launch = bind_launch(self.name, graph, signature, code, library, gpu, tuple(range(len(graph.inputs))))
        return launch, self._neighbours(graph, args)

    def _neighbours(self, graph: Graph, args: Sequence[Any]) -> list[_Neighbour]:
        infos = {position: info for position, info in enumerate(map(describe, args)) if info}
        updated = [output.into for output in graph.outputs if output.into is not None]
        if any(infos[written].nesting is None for written in updated):
            raise ArgumentError(f"The elements of a tensor that {self.name} updates may share memory. Clone it.")
        return [
            (written, other, infos[written].near_distances(info), other in updated)
            for written in updated
            for other, info in infos.items()
            if other != written
        ]

    def _graph_for(self, args: Sequence[Any]) -> tuple[Graph, Signature]:
        infos = [info for info in map(describe, args) if info]
        layouts = tuple(layout_of(info.shape, info.strides, info.address) for info in infos)
        for graph in self._graphs:
            signature = Signature(layouts, tuple(args[len(graph.inputs) :]))
            if [node.dtype for node in graph.arrays] == [info.dtype for info in infos] and graph.accepts(signature):
                return graph, signature
        graph = self._trace(*args)
        self._input_count = len(graph.inputs)
        self._graphs = [graph, *self._graphs[: TRACES_PER_FUNCTION - 1]]
        return graph, Signature(layouts, tuple(args[len(graph.inputs) :]))

    def _home(self, args: Sequence[Any]) -> tuple[Library, Gpu]:
        if self._device is None or any(map(describe, args)):
            return home_of(self.name, args)
        if self._device.type == "cpu":
            return PYTORCH, None
        return PYTORCH, runtime_api().getDevice() if self._device.index is None else self._device.index


def prepare(graph: Graph, signature: Signature, device: Device, pool: Executor) -> Future[Binary]:
    """Starts compiling what a function's first call with `signature` will run.

    Only the native compiler runs in `pool`. Python code there would crawl, waiting for the GIL after each system call.
    """
    find_compiler(device)
    return pool.submit(Selector("").select(graph, signature, device).code.binary)


def _overlap(first: Any, second: Any) -> bool:
    return PYTORCH.describe(first).overlaps(PYTORCH.describe(second))
