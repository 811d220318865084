"""One task under one backend, in a process of its own. The driver calls these functions in that process."""

import gc
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

import autofuse as af
from benchmarks.models.networks import Task, build

LIBRARY_OPERATORS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::convolution", "aten::_scaled_dot_product")
STEPS_PER_ROUND = 10

_task: Task
_compiled: Callable[..., Any]


def first_step_s(name: str, backend: str, caches: str, database: str) -> float:
    """From calling `torch.compile` to the end of the first step. `caches` is the folder of every compiler cache."""
    global _task, _compiled
    folders = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "AUTOFUSE_CACHE", "CUDA_CACHE_PATH")
    os.environ.update({variable: os.path.join(caches, variable) for variable in folders}, AUTOFUSE_DB=database)
    _task = build(name, "cuda")
    torch.cuda.synchronize()
    started = time.perf_counter()
    if backend == "autofuse":  # by function, so that a checkout serves without being installed
        from autofuse.api.pytorch.backend import compile_graph

        _compiled = torch.compile(_task.model, backend=compile_graph)
    else:
        _compiled = torch.compile(_task.model, backend=backend)
    _task.step(_compiled)
    torch.cuda.synchronize()
    seconds = time.perf_counter() - started
    _release()
    return seconds


def census() -> Any:
    """What `autofuse tune` finds for this task, with its graphs as data: they do not pickle."""
    from autofuse.ir.serialize import graph_to_json

    model, inputs, autocast = _task.model, _task.inputs, _task.autocast
    found = af.model(model, inputs, train=model.training, autocast=autocast).census("cuda")
    fusions = [(p.name, graph_to_json(p.graph), p.signature, p.values, calls) for p, calls in found.fusions]
    return fusions, found.other_us


def use_database(database: str) -> None:
    """Compiles the kernels that `database` holds, in place of those in use."""
    from autofuse.runtime.selection import database_changed

    os.environ["AUTOFUSE_DB"] = database
    database_changed()
    _task.step(_compiled)
    gc.collect()  # the census's copy of the model
    _release()


def errors() -> dict[str, float]:
    """The distance of the logits and gradients from eager PyTorch's in float32: the compiled model's, and eager's."""
    exact = _task.in_dtype(torch.float32)
    wanted = exact.results(exact.model)
    contenders = {"error": _compiled, "eager_error": _task.model}
    found = {key: _distance(_task.results(forward), wanted) for key, forward in contenders.items()}
    del exact, wanted
    _release()
    return found


def step_ms() -> float:
    _steps(2)
    return _steps(STEPS_PER_ROUND)


def peak_mb() -> float:
    _task.model.zero_grad()
    torch.cuda.reset_peak_memory_stats()
    _steps(1)
    return torch.cuda.max_memory_allocated() / 1e6


def profile_kernels() -> dict[str, Any]:
    _steps(1)
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as trace:
        _steps(2)
    everything = _by_name((e.name, e.device_time) for e in trace.events() if e.device_type == DeviceType.CUDA)
    library = _by_name((k.name, k.duration) for e in trace.events() if _is_library(e) for k in e.kernels)
    others = {name: us / 2 for name, us in (everything - library).most_common() if us > 0.1}
    _release()
    return {"library_us": library.total() / 2, "other_us": sum(others.values()), "other_kernels": others}


def _steps(count: int) -> float:
    """Milliseconds for each."""
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(count):
        _task.step(_compiled)
    torch.cuda.synchronize()
    return (time.perf_counter() - started) / count * 1e3


def _is_library(event: Any) -> bool:
    return event is not None and (event.name.startswith(LIBRARY_OPERATORS) or _is_library(event.cpu_parent))


def _by_name(times: Iterable[tuple[str, float]]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for name, us in times:
        totals[name] += us
    return totals


def _distance(found: dict[str, torch.Tensor], wanted: dict[str, torch.Tensor]) -> float:
    """The greater relative error, of the logits or of all the gradients as one vector."""
    squares = {key: (torch.dist(found[key].float(), x).item() ** 2, x.norm().item() ** 2) for key, x in wanted.items()}
    groups = [[squares.pop("logits")], list(squares.values())]
    return max((sum(error for error, _ in group) / sum(size for _, size in group)) ** 0.5 for group in groups if group)


def _release() -> None:
    """Other contenders share the GPU's memory."""
    _task.model.zero_grad()
    torch.cuda.empty_cache()
