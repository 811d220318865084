"""`torch.compile(model, backend="autofuse")`."""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd

from autofuse.api.pytorch.plan_cache import Pass, caching
from autofuse.errors import AutofuseError
from autofuse.frontend.pytorch.decompositions import decompositions
from autofuse.frontend.pytorch.plan import Boxed, Fusion, Plan, plan
from autofuse.frontend.pytorch.saving import separate_passes
from autofuse.ir.device import Device
from autofuse.ir.graph import Graph
from autofuse.ir.signature import Layout, Signature
from autofuse.runtime.arrays import layout_of
from autofuse.runtime.devices import cpu_device, cuda_device
from autofuse.runtime.dispatch import GraphFunction, prepare

Launcher = Callable[..., Sequence[torch.Tensor]]

MODES = {None: {}, "default": {}, "reduce-overhead": {"cuda_graphs": True}}
OPTIONS = ("log", "cuda_graphs")


def compile_graph(
    module: fx.GraphModule, inputs: Sequence[Any], mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """The entry point that `torch.compile` calls with each graph that it captures."""
    if mode not in MODES:
        raise AutofuseError(f"the autofuse backend has no mode {mode!r}; use 'reduce-overhead' or `autofuse tune`")
    if unknown := sorted(set(options or ()).difference(OPTIONS)):
        raise AutofuseError(f"the autofuse backend has no option {unknown[0]!r}; its options are {', '.join(OPTIONS)}")
    return Backend(**{**MODES[mode], **(options or {})})(module, inputs)


class Backend:
    """A backend for `torch.compile`. Subclasses may watch the plans, or the calls of the fusions."""

    def __init__(self, log: bool = False, cuda_graphs: bool = False, cache: bool = True) -> None:
        self._log, self._cuda_graphs = log, cuda_graphs
        self._cache = cache and not cuda_graphs  # capturing needs the traced graph

    def __call__(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        with _no_collection(), caching(module, inputs, self._bind) if self._cache else contextlib.nullcontext():
            return aot_autograd(**self.stages())(module, inputs)

    def stages(self) -> dict[str, Any]:
        """What AOTAutograd needs to compile one graph."""
        capture = None
        if self._cuda_graphs:
            from autofuse.api.pytorch.cuda_graphs import CudaGraphs  # it loads much of Inductor

            capture = CudaGraphs(self._say)

        def compile_pass(kind: str, graph: fx.GraphModule, examples: Sequence[Any]) -> Pass:
            if kind == "forward":
                _decline_donations()
            wrap = capture.wrapper(kind, graph, examples) if capture else lambda run: run
            with _no_collection():
                result = plan(graph)
                return Pass(kind, result, wrap(self._bind(kind, result)))

        return {
            "inference_compiler": functools.partial(compile_pass, "inference"),
            "fw_compiler": functools.partial(compile_pass, "forward"),
            "bw_compiler": functools.partial(compile_pass, "backward"),
            "partition_fn": separate_passes,
            "decompositions": decompositions(),
            "keep_inference_input_mutations": True,
        }

    def launcher(self, fusion: Fusion, trace: Callable[..., Graph]) -> Launcher:
        """The function that the compiled model calls for `fusion` and its equals."""
        return GraphFunction(fusion.name, trace, fusion.device)

    def planned(self, kind: str, result: Plan) -> None:
        self._say(describe(kind, result))

    def _say(self, text: str) -> None:
        if self._log:
            print(f"autofuse: {text}", file=sys.stderr)

    def _bind(self, kind: str, result: Plan) -> Boxed:
        """Kernels go on compiling in threads after this returns, while Dynamo builds its guards."""
        launchers: dict[str, Launcher] = {}
        pool = ThreadPoolExecutor(thread_name_prefix="autofuse-compile")
        for fusion in result.fusions:
            if fusion.key not in launchers:
                graph = fusion.region.trace(*fusion.examples)
                prepared = prepare(graph, _signature(fusion), _device_of(fusion), pool)
                launchers[fusion.key] = self.launcher(fusion, functools.partial(_trace, fusion, graph, prepared))
        pool.shutdown(wait=False)
        self.planned(kind, result)
        return result.function([launchers[fusion.key] for fusion in result.fusions])


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Compiling makes many objects that live on, and looking through them for garbage takes a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _decline_donations() -> None:
    """No backward pass overwrites a saved tensor. Unless it hears that, AOTAutograd refuses `retain_graph=True`."""
    context = torch._guards.TracingContext.try_get()
    if context and context.fw_metadata and (donated := context.fw_metadata.bw_donated_idxs):
        donated.clear()


def _device_of(fusion: Fusion) -> Device:
    return cuda_device(fusion.device.index) if fusion.device.type == "cuda" else cpu_device()


def _signature(fusion: Fusion) -> Signature:
    layouts, sizes = fusion.region.signature(fusion.examples)
    return Signature(tuple(layout_of(*layout) for layout in layouts), sizes)


def _trace(fusion: Fusion, traced: Graph, prepared: Future[Any], *arguments: Any) -> Graph:
    """Importing is symbolic, so the graph made while compiling serves most calls."""
    wait([prepared])  # the call meets a failure again, and can fall back from a stored schedule
    layouts = tuple(Layout.dense(argument.shape) for argument in arguments if isinstance(argument, torch.Tensor))
    signature = Signature(layouts, arguments[len(fusion.region.inputs) :])
    return traced if traced.accepts(signature) else fusion.region.trace(*arguments)


def describe(kind: str, result: Plan) -> str:
    """What the `log` option prints for one graph."""
    counts = Counter(fusion.key for fusion in result.fusions)
    lines = [
        f"{kind} graph: {_counted(len(result.fusions), 'fusion')} ({len(counts)} distinct), "
        f"{_counted(result.left.total(), 'operator')} left to PyTorch"
    ]
    for key, fusion in {fusion.key: fusion for fusion in result.fusions}.items():
        pairs = zip(fusion.region.inputs, fusion.examples, strict=False)
        arrays = ", ".join(
            f"{argument.dtype}{list(example.shape)}" for argument, example in pairs if argument.is_tensor
        )
        lines.append(f"  fused {counts[key]:4} x {' '.join(fusion.operators)} ({arrays})")
    lines += [f"  left  {count:4} x {name}: {reason}" for (name, reason), count in result.left.items()]
    return "\n".join(lines)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
