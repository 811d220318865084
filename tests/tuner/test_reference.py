import numpy as np
import pytest

from autofuse.ir import reference
from autofuse.ir.builder import Builder
from autofuse.ir.dtypes import DType
from autofuse.ir.graph import Output
from autofuse.ir.reference import evaluate, rounded

NARROW = [dtype for dtype in DType if dtype.compute is not dtype]


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def run(request, monkeypatch):
    """Evaluates build(builder, *inputs) on NumPy arrays, in blocks so small that most arrays need several."""
    xp = pytest.importorskip(request.param)
    monkeypatch.setattr(reference, "HOST_BLOCK", 16)
    monkeypatch.setattr(reference, "DEVICE_BLOCK", 16)

    def run(build, *arrays):
        b = Builder()
        node = build(b, *(b.input(DType(a.dtype.name), a.shape) for a in arrays))
        [result] = evaluate(b.finish([Output(node)]), [xp.asarray(a) for a in arrays], xp=xp)
        return result if xp is np else result.get()

    return run


X = np.random.default_rng(0).standard_normal((5, 6, 7)).astype(np.float32)
WIDE = X.astype(np.float64)
STEPPED = WIDE.copy()
STEPPED[:, 5::-2] = -WIDE[:, :3]

CASES = {
    "sum": (lambda b, x: b.reduce("sum", x, [0, 2]), WIDE.sum((0, 2))),
    "prod": (lambda b, x: b.reduce("prod", x, [1], True), WIDE.prod(1, keepdims=True)),
    "max of all": (lambda b, x: b.reduce("max", x, [0, 1, 2]), WIDE.max()),
    "argmin": (lambda b, x: b.arg_reduce("argmin", x, [1, 2]), WIDE.reshape(5, -1).argmin(1)),
    "variance": (lambda b, x: b.variance(x, [2], 1), WIDE.var(2, ddof=1)),
    "reshape": (lambda b, x: b.reshape(b.permute(x, [2, 0, 1]), [3, 70]), WIDE.transpose(2, 0, 1).reshape(3, 70)),
    "flip": (lambda b, x: b.slice(x, 2, 6, 4, -2), WIDE[..., ::-2]),
    "pad": (lambda b, x: b.pad(x, 0, 2, 30, b.constant(0, x.dtype)), np.pad(WIDE, [(2, 30), (0, 0), (0, 0)])),
    "concatenate": (lambda b, x: b.concatenate([x, b.apply("exp", x)], 2), np.concatenate([WIDE, np.exp(WIDE)], 2)),
    "assign": (lambda b, x: b.assign(x, 1, 5, -2, b.apply("negative", b.slice(x, 1, 0, 3))), STEPPED),
    "empty": (lambda b, x: b.slice(x, 1, 0, 0), WIDE[:, :0]),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_numpy_in_float64(run, name):
    build, expected = CASES[name]
    np.testing.assert_allclose(run(build, X), expected, rtol=1e-13, strict=True)


def test_gather_wraps_negative_indices_and_refuses_others_out_of_range(run):
    def take(b, x, index):
        return b.gather(x, [0, index, 2], [x.shape[0], 2, x.shape[2]])

    np.testing.assert_array_equal(run(take, X, np.array([[-6], [5]])), WIDE[:, [0, 5]])
    for bad in (np.array([[0], [6]]), np.array([[-7], [0]]), np.array([[0], [2**64 - 1]], np.uint64)):
        with pytest.raises(IndexError):
            run(take, X, bad)


def test_argmax_takes_the_first_tie_and_the_first_nan(run):
    x = np.array([[1, 3, 3, 0], [9, np.nan, 1, np.nan]], np.float32)
    assert run(lambda b, x: b.arg_reduce("argmax", x, [1]), x).tolist() == [1, 1]


def test_integers_wrap_in_their_own_width(run):
    assert run(lambda b, x: b.reduce("sum", x, [0]), np.full(3, 100, np.int8)) == 44


@pytest.mark.parametrize("dtype", NARROW)
def test_rounding_matches_the_library_at_ties_denormals_and_overflow(dtype):
    with np.errstate(all="ignore"):
        exact = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype.numpy).astype(np.float32)
        ties = exact / 2 + np.roll(exact, 1) / 2
        x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), exact * 1.04, exact * 3])
        np.testing.assert_array_equal(rounded(np, x.astype(np.float64), dtype), x.astype(dtype.numpy).astype(float))
