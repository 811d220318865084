"""Every kind of array on the host goes in as it lies, and the caller's kind comes out."""

import gc
import itertools
import tracemalloc
import weakref

import ml_dtypes
import numpy as np
import pytest

import autofuse as af
from autofuse.runtime.errors import ArgumentError
from tests.runtime.functions import Foreign, assert_close, axpy, normal, softmax, take

BASE = normal(24, 40)
LAYOUTS = {
    "row-major": BASE[:12, :20].copy(),
    "column-major": np.asfortranarray(BASE[:12, :20]),
    "padded rows": BASE[:12, :20],
    "misaligned": BASE.ravel()[1:241].reshape(12, 20),
    "stepped and reversed": BASE[::-2, ::-2],
    "broadcast": np.broadcast_to(BASE[0, :20], (12, 20)),
    "overlapping": np.lib.stride_tricks.sliding_window_view(BASE[0, :31], 20),
    "byte-swapped": BASE[:12, :20].astype(">f4"),
    "inside a packed record": np.rec.fromarrays([np.zeros((12, 20), "u1"), BASE[:12, :20]]).view(np.ndarray)["f1"],
}


def test_every_layout_follows_a_run_of_calls_with_every_other():
    function = af.jit(softmax)
    for first, second in itertools.permutations(LAYOUTS.values(), 2):
        for x in (first, first, first, second):
            assert_close(function(x), softmax(x))


def test_every_kind_of_tensor_follows_a_run_of_calls_with_every_other():
    torch = pytest.importorskip("torch")
    flat, complex_ = torch.arange(64.0), torch.arange(32.0).view(16, 2).view(torch.complex64).view(4, 4)
    tensors = [flat[:16].view(4, 4), flat[1:17].view(4, 4), flat[:16].view(4, 4).T, flat[:12].view(3, 4)]
    tensors += [tensors[0].int(), tensors[0].clone().requires_grad_(), complex_.imag]
    function, one = af.jit(axpy), torch.ones(4)
    for first, second in itertools.permutations(tensors, 2):
        for x, y, a in [(first, one, 2)] * 3 + [(second, one, 2), (first, first, 2), (first, one, 0.5)]:
            result = function(x, y, a)
            assert (result.tolist(), result.requires_grad) == ((a * x + y).tolist(), x.requires_grad)


def test_a_strided_argument_is_not_copied():
    x, total = np.ones((2000, 2000), np.float32)[::-2, ::2].T, af.jit(np.sum)
    total(x)
    tracemalloc.start()
    result, (_, peak) = total(x), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result == x.size
    assert peak < x.nbytes / 20


def test_channels_last_stays_channels_last():
    x = normal(2, 5, 6, 8).transpose(0, 3, 1, 2)
    assert af.jit(axpy)(x, normal(8, 1, 1)).strides == x.strides


def test_an_update_sees_how_its_arguments_overlap_at_each_call():
    def add_to(a, b):
        a += b
        return b * 2

    function = af.jit(add_to)
    apart, same, ahead, behind = (slice(start, start + 16) for start in (40, 8, 12, 4))
    for other in [apart, same, ahead, apart, behind, slice(23, 7, -1), same]:
        got, want = np.arange(64.0), np.arange(64.0)
        assert_close(function(got[8:24], got[other]), add_to(want[8:24], want[other]))
        assert_close(got, want)


def test_a_read_only_array_is_not_updated_by_a_kernel_made_for_a_writable_one():
    @af.jit
    def clear(x):
        x[...] = 0

    x = np.ones(8)
    for _ in range(3):
        clear(x.copy())
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        clear(x)
    assert x.all()


def test_an_out_of_range_gather_raises_and_the_next_call_works():
    function, table = af.jit(take), normal(5, 4)
    for bad in (5, -6, 2**40):
        with pytest.raises(IndexError, match="take"):
            function(table, np.array([0, bad]))
        assert_close(function(table, np.array([4, -5])), table[[4, -5]])


def test_a_call_keeps_no_argument_or_result_alive():
    function, x = af.jit(softmax), normal(3, 4)
    references = [weakref.ref(x), weakref.ref(function(x))]
    del x
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_big_argument_is_freed_without_the_cycle_collector():
    function, x = af.jit(softmax), normal(3, 4)
    reference = weakref.ref(x)
    gc.disable()
    try:
        function(x)
        del x
        assert reference() is None
    finally:
        gc.enable()


def test_other_dlpack_arrays_come_back_in_their_own_type():
    @af.jit
    def update(x, y):
        x += y
        return x, {"twice": 2 * x, "sum": y.sum()}

    x = Foreign(np.ones(4, np.float32))
    for total in (2, 3):
        same, results = update(x, Foreign(np.ones(8, np.float32)[::2]))
        assert same is x
        assert x.array.tolist() == [total] * 4
        assert (results["twice"].array.tolist(), results["sum"].array.tolist()) == ([2 * total] * 4, 4)


def test_narrow_floats_cross_dlpack():
    torch = pytest.importorskip("torch")

    class Wrapped(Foreign):
        library = torch

    x = torch.arange(6.0).bfloat16()
    torch.testing.assert_close(af.jit(axpy)(Wrapped(x), Wrapped(x)).array, 3 * x)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float64"])
def test_pytorch_tensors(dtype):
    torch = pytest.importorskip("torch")
    x = (torch.arange(30).reshape(5, 6) % 3).to(getattr(torch, dtype)).T[1:]
    largest, flipped = af.jit(lambda x: (x.max(), x[::-1]))(x)
    torch.testing.assert_close((largest, flipped), (x.max(), x.flip(0)))


def test_the_first_array_decides_the_type_of_the_result():
    torch = pytest.importorskip("torch")
    function, x = af.jit(axpy), normal(4)
    assert type(function(x, torch.from_numpy(x))) is np.ndarray
    assert type(function(torch.nn.Parameter(torch.from_numpy(x), requires_grad=False), x)) is torch.Tensor


def test_bfloat16_numpy_arrays():
    x = np.arange(4).astype(ml_dtypes.bfloat16)
    result = af.jit(axpy)(x, x)
    assert (result.dtype, result.tolist()) == (x.dtype, [0, 3, 6, 9])


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.ones(3, complex), "complex128"), (np.array(["a"]), "not supported"), (np.ma.ones(3), "MaskedArray")],
)
def test_numpy_arrays_that_kernels_cannot_read(array, message):
    with pytest.raises(ArgumentError, match=message):
        af.jit(np.negative)(array)


def test_tensors_that_kernels_cannot_read_are_refused_after_a_warm_call_too():
    torch = pytest.importorskip("torch")
    function, plain = af.jit(np.negative), torch.ones(6)[1::2]
    for tensor, message in [
        (plain.to_sparse(), "Sparse"),
        (plain.to("meta"), "on meta"),
        (torch.ones(3, dtype=torch.complex64).conj().imag, "resolve_neg"),
    ]:
        for _ in range(3):
            function(plain)
        with pytest.raises(ArgumentError, match=message):
            function(tensor)


def test_large_results_start_on_a_cache_line_in_any_layout():
    x = normal(1100, 1000).T
    result = af.jit(axpy)(x, x)
    assert (result.ctypes.data % 64, result.strides, result.flags.writeable) == (0, x.strides, True)
    assert_close(result, 3 * x)
    torch = pytest.importorskip("torch")
    assert_close(af.jit(axpy)(torch.from_numpy(x), x).numpy(), 3 * x)
