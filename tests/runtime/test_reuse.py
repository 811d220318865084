"""Few kernels serve many calls, and none serves a call that it was not proved for."""

import sys

import numpy as np
import pytest

import autofuse as af
from autofuse.ir.device import H100
from autofuse.runtime import kernels
from autofuse.runtime.dispatch import GraphFunction
from autofuse.runtime.errors import ArgumentError
from tests.runtime.functions import assert_close, axpy, layer_norm, normal, run_python, softmax

SIZES = np.random.default_rng(0).permutation([*range(1, 301), *np.linspace(301, 8192, 700, dtype=int)]).tolist()


@pytest.fixture
def programs(monkeypatch):
    """The sources of the programs that calls have launched."""
    seen, module = set(), kernels.Compiled.module

    def noting(code, gpu):
        seen.add(code.program.body)
        return module(code, gpu)

    monkeypatch.setattr(kernels.Compiled, "module", noting)
    return seen


def test_a_thousand_batch_sizes_share_kernels(programs):
    function, x, weight = af.jit(layer_norm), normal(8192, 24), normal(24)
    want = layer_norm(x, weight, weight)
    for rows in SIZES:
        assert_close(function(x[:rows], weight, weight)[-3:], want[:rows][-3:])
    assert len(programs) <= 24


def test_a_thousand_row_lengths_share_kernels(programs):
    function, values = af.jit(softmax), normal(3 * 8192)
    for length in SIZES:
        x = values[: 3 * length].reshape(3, length)
        assert_close(function(x), softmax(x))
    assert len(programs) <= 24


@pytest.mark.parametrize("function", [softmax, layer_norm])
def test_row_lengths_share_cuda_kernels_too(function):
    jitted, sources = af.jit(function), set()
    for length in SIZES[::5]:
        shapes = [(64, length), length, length][: 1 if function is softmax else 3]
        sources.add(jitted.lookup(*(af.spec(shape, "bf16") for shape in shapes), target=H100).source)
    assert len(sources) <= 24


def test_a_changed_float_compiles_nothing(programs):
    function, x = af.jit(axpy), normal(7)
    for a in (2.0, 0.0, -0.0, 1.0, 1e-30, float("inf")):
        assert_close(function(x, x, a=a), axpy(x, x, a))
    assert len(programs) == 1


def test_sizes_strides_and_alignments_that_change_together():
    def function(x, y):
        return (x + y).sum(axis=1), x * y

    jitted, values, rng = af.jit(function), np.arange(4000, dtype=np.float32) % 13, np.random.default_rng(1)

    def view(rows, columns):
        start, pitch = rng.choice([0, 0, 1]), columns + rng.choice([0, 0, 1, 4])
        return values[start : start + rows * pitch].reshape(rows, pitch)[:, :columns]

    for _ in range(12):
        shape = rng.choice([3, 4, 7]), rng.choice([40, 48, 49, 64])
        x, y = view(*shape), view(*shape)
        for got, want in zip(jitted(x, y), function(x, y), strict=True):
            np.testing.assert_array_equal(got, want)


def test_an_integer_that_is_a_size():
    function, x = af.jit(lambda x, n: x[:n].sum(axis=0)), normal(9, 4)
    for n in (3, 5, 3, 20, 0, -2, 5):
        assert_close(function(x, n), x[:n].sum(axis=0))


def test_a_warm_call_touches_neither_sql_nor_sympy():
    function, x = af.jit(layer_norm), normal(4, 8)
    function.schedule(x, x[0], x[1], 0.1).store()
    function(x, x[0], x[1], 0.1)
    modules = set()
    sys.setprofile(lambda frame, event, argument: modules.add(frame.f_globals.get("__name__", "")))
    function(x, x[0], x[1], 0.2)
    sys.setprofile(None)
    assert "autofuse.runtime.routes" in modules
    assert not [name for name in modules if name.startswith(("sympy", "sqlalchemy", "autofuse.store", "autofuse.ir"))]


def test_a_call_loads_only_what_it_needs():
    loaded = run_python("""
        import sys, autofuse as af
        from tests.runtime.functions import normal, softmax
        af.jit(softmax)(normal(3, 4))
        print(*sys.modules)
    """).split()
    assert not {"ray", "optuna", "sqlalchemy", "torch", "cupy", "scipy", "flask", "ml_dtypes"}.intersection(loaded)


def test_a_graph_function_reads_an_overlapping_tensor_as_it_was():
    torch = pytest.importorskip("torch")

    def add_to(a, b):
        a += b

    [case] = af.jit(add_to).cases((af.spec(8, "f32"), af.spec(8, "f32")), {}, "cpu")
    function, x = GraphFunction("add_to", lambda *args: case.trace.graph), torch.arange(16.0)
    function(x[:8], x[8:])
    want = x[4:12] + x[:8]
    function(x[4:12], x[:8])
    assert x[4:12].tolist() == want.tolist()
    with pytest.raises(ArgumentError, match="share memory"):
        function(x[:1].expand(8), x[8:])
