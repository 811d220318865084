"""A backend that keeps its plans, and comparisons with eager PyTorch."""

import torch
from torch.utils._pytree import tree_leaves

from autofuse.api.pytorch.backend import Backend

TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


class Watcher(Backend):
    def __init__(self, **options):
        super().__init__(**{"cache": False, **options})  # some tests change how plans are made
        self.plans = []

    def planned(self, kind, result):
        super().planned(kind, result)
        self.plans.append(result)

    @property
    def fusions(self):
        return [fusion for plan in self.plans for fusion in plan.fusions]

    @property
    def left(self):
        """The reason for each operator that PyTorch ran."""
        return {name: reason for plan in self.plans for name, reason in plan.left}


def compiled(function, *, dynamic=False, **options):
    torch.compiler.reset()
    watcher = Watcher(**options)
    return torch.compile(function, backend=watcher, dynamic=dynamic, fullgraph=True), watcher


def assert_agree(actual, expected, tolerance=None):
    """Floats may differ in proportion to the largest element, as sums do. Everything else must be equal."""
    for found, wanted in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if not isinstance(wanted, torch.Tensor):
            assert found == wanted
            continue
        relative = tolerance or TOLERANCES.get(wanted.dtype, 0) if wanted.is_floating_point() else 0
        scale = wanted.detach().double().nan_to_num(0, 0, 0).abs().max().item() if relative and wanted.numel() else 0
        torch.testing.assert_close(found, wanted, rtol=relative, atol=relative * max(scale, 0.1), equal_nan=True)


def with_gradients(function, *args):
    """The results of `function`, and the gradients of a fixed random combination of them."""
    inputs = [x for x in tree_leaves(args) if isinstance(x, torch.Tensor) and x.requires_grad]
    results = function(*args)
    outputs = [x for x in tree_leaves(results) if isinstance(x, torch.Tensor) and x.requires_grad]
    if not outputs:
        return results, []
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(x.shape, generator=generator).to(x) for x in outputs]
    return results, torch.autograd.grad(outputs, inputs, weights, materialize_grads=True)


def check(function, *args, left=(), tolerance=None, **options):
    """Compares results, their strides and gradients with eager PyTorch's. Only `left` may stay unfused."""
    fused, watcher = compiled(function, **options)
    actual, expected = with_gradients(fused, *args), with_gradients(function, *args)
    assert_agree(actual, expected, tolerance)
    assert list(map(_strides, tree_leaves(actual[0]))) == list(map(_strides, tree_leaves(expected[0])))
    assert {name.split(".")[1] for name in watcher.left} == set(left)
    return watcher


def _strides(x):
    return [stride for stride, extent in zip(x.stride(), x.shape, strict=True) if extent > 1]
