"""The 32 benchmark functions, as a PyTorch user writes them."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

from benchmarks.suite import CASES
from benchmarks.suite.agreement import disagreement
from tests.pytorch.watching import compiled


def as_tensor(array):
    bits = torch.from_numpy(array.view(f"int{8 * array.itemsize}"))  # from_numpy knows no bfloat16
    return bits.view(getattr(torch, array.dtype.name))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case_is_one_fusion_that_agrees_with_eager(case):
    arguments = list(map(as_tensor, case.small_arguments()))
    fused, watcher = compiled(case.torch)
    results = fused(*arguments)
    expected = case.torch(*(x.float() if x.is_floating_point() else x for x in arguments))
    assert (len(watcher.fusions), watcher.left) == (1, {})
    for found, wanted in zip(tree_leaves(results), tree_leaves(expected), strict=True):
        assert disagreement(found.double(), wanted.double(), str(found.dtype).removeprefix("torch.")) is None
