"""Every function gets a default schedule. The space's rules once refused each of these."""

import numpy as np
import pytest

import autofuse as af
from benchmarks.suite.array_fns import group_norm_silu
from tests.fuzz.schedules import DEVICES


def sliced_product(x):
    product = np.repeat(x, 2, 2).astype(np.int32).prod(axis=(0, 3))
    return np.concatenate([product[:4], product[4:]]), x + x[:, :, 127:]


def tiled_sum(x, y):
    total = x.sum(axis=2, keepdims=True)
    return total[..., None, :] - y, np.tile(total, (2, 1))


CASES = {
    "odd transpose": (lambda x: x.T.reshape(-1), af.spec((1001, 1003), "float16")),
    "odd transpose past 2**31": (lambda x: x.T.reshape(-1), af.spec((46341, 46349), "float16")),
    "part of a long sum": (lambda x: x.sum(axis=0)[:-1] + 1, af.spec((10**6, 11), "float32")),
    "padded columns": (lambda x: np.pad(x, [(4, 0), (0, 0)]), af.spec((3, 75411), "float32", (1, 0))),
    "scattered result": (sliced_product, af.spec((43, 17, 128, 43), "float32", (1, 0, 3, 2))),
    "wide partials": (tiled_sum, af.spec((352, 352, 270), "int8", (2, 0, 1)), af.spec((1, 1), "int64")),
    "one pixel": (group_norm_silu, af.spec((500, 320, 1, 1), "float16"), *[af.spec((320,), "float16")] * 2),
}


@pytest.mark.parametrize("device", ["h100", "turing", "cpu"])
@pytest.mark.parametrize("name", CASES)
def test_it_lowers(name, device):
    function, *specs = CASES[name]
    assert af.jit(function).lookup(*specs, target=DEVICES[device]).code.program.kernels
