"""Arrays with more than 2**31 elements, whose positions do not fit in 32 bits."""

import numpy as np
import pytest

import autofuse as af
from benchmarks.suite import array_fns

pytestmark = pytest.mark.gpu
PARTS = 32  # the references go a part at a time, to need little memory


@pytest.fixture
def cupy():
    import cupy

    if cupy.cuda.Device().mem_info[0] < 14 * 2**30:
        pytest.skip("needs 14 GiB of free GPU memory")
    yield cupy
    cupy.get_default_memory_pool().free_all_blocks()


def scrambled(cupy, shape):
    """Values in [0, 8) that depend on every bit of the position."""
    assert np.prod(shape) > 2**31
    fill = "x = (float)((unsigned long long)i * 0x9E3779B97F4A7C15ull >> 54) / 128"
    return cupy.ElementwiseKernel("", "float16 x", fill)(cupy.empty(shape, np.float16))


@pytest.mark.parametrize("shape", [(2**19 + 5, 4096), (43000, 50257), (2**27 + 3, 17)], ids=str)
def test_softmax(cupy, shape):
    x = scrambled(cupy, shape)
    y = af.jit(array_fns.softmax)(x)
    for given, got in zip(cupy.array_split(x, PARTS), cupy.array_split(y, PARTS), strict=True):
        powers = cupy.exp(given.astype(np.float32))
        want = powers / powers.sum(axis=1, keepdims=True)
        assert (abs(got - want) <= want * 2**-10 + 2**-24).all()


@pytest.mark.parametrize("shape", [(2**15 + 64, 2**16), (46341, 46349)], ids=str)
def test_transpose(cupy, shape):
    x = scrambled(cupy, shape)
    y = af.jit(lambda x: x.T.reshape(-1))(x).reshape(shape[::-1])
    assert y.flags.c_contiguous
    for got, want in zip(cupy.array_split(y, PARTS), cupy.array_split(x.T, PARTS), strict=True):
        assert (got == want).all()


def test_a_reduction_finds_the_last_position(cupy):
    x = scrambled(cupy, (2**31 + 4099,))
    x[-2] = 9
    assert int(af.jit(lambda x: x.argmax())(x)) == x.size - 2
