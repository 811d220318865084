"""Models from `transformers` against eager PyTorch: tiny on the CPU, and at their real size on a GPU."""

import copy
import dataclasses

import pytest
import torch

from autofuse.frontend.pytorch.plan import BATCHED, IN_PLACE
from benchmarks.models import TASKS
from tests.pytorch.watching import Watcher

pytest.importorskip("transformers")

from benchmarks.models.networks import build

LIBRARY_WORK = {"matrix product", "convolution", "attention", BATCHED}
SCANS_AND_SCATTERS = {"aten.cumsum.default", "aten.embedding_dense_backward.default", "aten.as_strided_scatter.default"}


def distances(found, wanted):
    return {name: (torch.dist(found[name].double(), x) / x.norm()).item() for name, x in wanted.items()}


def test_decoding_appends_to_a_static_cache_in_place():
    task, watcher = build("llama_inference", "cpu", is_tiny=True, narrow=None), Watcher()
    options = {"max_new_tokens": 4, "use_cache": True, "cache_implementation": "static", **task.inputs}
    wanted = task.model.generate(**options)
    torch.compiler.reset()
    task.model.forward = torch.compile(task.model.forward, backend=watcher)
    assert torch.equal(task.model.generate(**options), wanted)
    assert {reason for _, reason in watcher.plans[-1].left} - LIBRARY_WORK == {IN_PLACE}


@pytest.mark.parametrize("name", TASKS)
def test_model_matches_eager(device, name):
    """float32 errors grow through 50 layers, so both are measured against float64."""
    task = build(name, device, is_tiny=device == "cpu", narrow=None)
    batch = 16 if "resnet" in name else 2  # leaves room for float64
    task = dataclasses.replace(task, inputs={key: x[:batch] for key, x in task.inputs.items()})
    exact, eager = task.in_dtype(torch.float64), copy.deepcopy(task)
    torch.compiler.reset()
    watcher = Watcher()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        wanted = exact.results(exact.model)
        allowed = max(1e-5, 4 * max(distances(eager.results(eager.model), wanted).values()))
        errors = distances(task.results(torch.compile(task.model, backend=watcher)), wanted)
    assert {name: error for name, error in errors.items() if not error <= allowed} == {}
    torch.testing.assert_close(
        dict(task.model.named_buffers()), dict(eager.model.named_buffers()), rtol=1e-3, atol=1e-4
    )
    assert {name for name, reason in watcher.left.items() if reason not in LIBRARY_WORK} <= SCANS_AND_SCATTERS
