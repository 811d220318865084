"""Finds what to tune in a model, by running one step of a copy of it and counting the calls of its fusions."""

from __future__ import annotations

import copy
import gc
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from autofuse.api.cases import range_of
from autofuse.api.pytorch.backend import Backend, Launcher
from autofuse.api.specs import Spec, expand
from autofuse.frontend.pytorch.plan import Fusion
from autofuse.frontend.pytorch.tensors import TORCH_DTYPES
from autofuse.ir.graph import Graph, postorder
from autofuse.ir.signature import Signature
from autofuse.runtime.arrays import layout_of
from autofuse.runtime.errors import ArgumentError
from autofuse.tuner.problem import Model, Problem, Values

if TYPE_CHECKING:
    from autofuse.api.model import ModelWorkload


def take_census(workload: ModelWorkload, target: str) -> Model:
    """With Dims among the inputs, the step runs once for each combination of their sizes."""
    census = _Census(target)
    try:
        with torch.random.fork_rng(devices=[torch.cuda.current_device()] if target == "cuda" else []):
            _run(workload, census)
    finally:
        gc.collect()  # the search needs the device's memory
        torch.cuda.empty_cache()
    if not census.calls:
        raise ArgumentError('it has nothing to fuse. To see why, compile it with options={"log": True}')
    return Model(workload.name, [(census.problems[key], count) for key, count in census.calls.items()], census.other_us)


class _Census(Backend):
    def __init__(self, target: str) -> None:
        super().__init__()
        self.target = target
        self.problems: dict[tuple[str, Signature], Problem] = {}
        self.calls: Counter[tuple[str, Signature]] = Counter()
        self.other_us = 0.0  # what the steps spend outside their fusions
        self._spans: list[tuple[Any, Any]] | None = None  # of the fusions, in the run that is being timed

    def watch(self, step: Callable[[], None]) -> None:
        """Counts while `step` compiles, and times a second run."""
        self._spans = None
        step()
        self._spans = []
        start = self._mark()
        step()
        self.other_us += _microseconds(start, self._mark()) - sum(_microseconds(*span) for span in self._spans)

    def _mark(self) -> Any:
        if self.target == "cpu":
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        return torch.cuda.current_stream().record_event(event)

    def launcher(self, fusion: Fusion, trace: Callable[..., Graph]) -> Launcher:
        launch = super().launcher(fusion, trace)

        def counted(*arguments: Any) -> Sequence[torch.Tensor]:
            if self._spans is not None:
                start, results = self._mark(), launch(*arguments)
                self._spans.append((start, self._mark()))
                return results
            graph = trace(*arguments)
            inputs, sizes = arguments[: len(graph.inputs)], arguments[len(graph.inputs) :]
            tensors = (x for x in inputs if isinstance(x, torch.Tensor))
            signature = Signature(tuple(layout_of(x.shape, x.stride(), x.data_ptr()) for x in tensors), sizes)
            if (key := (graph.key, signature)) not in self.problems:
                self.problems[key] = Problem(fusion.name, graph, signature, tuple(map(_values, inputs)))
            self.calls[key] += 1
            return launch(*arguments)

        return counted if fusion.device.type == self.target else launch


def _microseconds(start: Any, end: Any) -> float:
    if isinstance(end, float):
        return float(end - start) * 1e6
    end.synchronize()
    return float(start.elapsed_time(end)) * 1e3


def _run(workload: ModelWorkload, census: _Census) -> None:
    forward, (leaves, structure) = _compiled(workload, census), tree_flatten((workload.args, workload.kwargs))
    for sized in expand(leaves):
        arguments = tree_unflatten([_argument(leaf, census.target) for leaf in sized], structure)
        census.watch(partial(_step, workload, forward, census.target, *arguments))


def _compiled(workload: ModelWorkload, census: _Census) -> Callable[..., Any]:
    module = workload.module
    if isinstance(module, torch.nn.Module):
        module = copy.deepcopy(module).to(census.target)  # a step may update running statistics
    torch.compiler.reset()  # or else earlier models' sizes would decide which of this one's are dynamic
    return torch.compile(module, backend=census, dynamic=workload.dynamic)


def _step(workload: ModelWorkload, forward: Callable[..., Any], target: str, args: Any, kwargs: Any) -> None:
    dtype = TORCH_DTYPES[workload.autocast] if workload.autocast else None
    with torch.set_grad_enabled(workload.train), torch.autocast(target, dtype, enabled=bool(dtype)):
        output = forward(*args, **kwargs)
        output = workload.loss(output) if workload.loss else output
    if workload.train:
        _differentiate([x for x in tree_leaves(output) if isinstance(x, torch.Tensor) and x.requires_grad])


def _differentiate(results: Sequence[torch.Tensor]) -> None:
    """Unlike `backward`, this leaves the gradients of the user's own tensors alone."""
    if not results:
        raise ArgumentError("no result requires a gradient. Leave out train=True, or give a loss")
    roots: list[Any] = [torch.autograd.graph.get_gradient_edge(x).node for x in results]
    nodes = postorder(roots, lambda node: [earlier for earlier, _ in node.next_functions if earlier])
    leaves = [node.variable for node in nodes if hasattr(node, "variable")]
    torch.autograd.grad(results, leaves, list(map(torch.ones_like, results)), allow_unused=True)


def _argument(leaf: Any, target: str) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf.detach().to(target, copy=True).requires_grad_(leaf.requires_grad)
    if not isinstance(leaf, Spec):
        return leaf
    info = leaf.info(on_host=False)
    is_float = leaf.dtype.kind == "f"
    values = torch.empty_strided(info.shape, info.strides, dtype=torch.float if is_float else torch.long, device=target)
    if not is_float:
        values.random_(*map(int, leaf.between or (0, 2)))
    elif leaf.between:
        values.uniform_(*leaf.between)
    else:
        values.normal_()
    return values.to(TORCH_DTYPES[leaf.dtype])


def _values(argument: Any) -> Values:
    """An ignored label such as -100 is no valid index, so the tuner is left to draw indices that are."""
    if not isinstance(argument, torch.Tensor):
        return argument  # type: ignore[no-any-return]
    between = range_of(argument)
    return None if between and between[0] < 0 else between
