"""An af.jit function inside `torch.compile`."""

import numpy as np
import pytest

import autofuse as af
from autofuse.runtime.errors import ArgumentError, GradientError
from tests.runtime.functions import axpy, layer_norm, softmax

torch = pytest.importorskip("torch")
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
from autofuse.api.pytorch.backend import compile_graph  # noqa: E402

TEMPERATURE = 2.0
fused_norm = af.jit(layer_norm)


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    torch.manual_seed(0)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(8, 16), torch.nn.LayerNorm(16)

    def forward(self, x, fused=True):
        h = self.linear(x).relu()
        return (fused_norm(h, self.norm.weight, bias=self.norm.bias, eps=1e-5) if fused else self.norm(h)).sin()


def counting(graphs):
    def backend(module, inputs):
        graphs.append(module)
        return torch._dynamo.lookup_backend("aot_eager")(module, inputs)

    return backend


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("backend", [compile_graph, "eager"], ids=["autofuse", "eager"])
def test_outputs_and_gradients_in_one_graph(backend, device):
    check_block(backend, device)


@pytest.mark.gpu
def test_under_inductor():
    check_block("inductor", "cuda")


def check_block(backend, device):
    model, x = Block().to(device), torch.randn(5, 8, device=device)
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    got, want = compiled(x), model(x, fused=False)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), list(model.parameters())) for y in (got, want)))
    with torch.no_grad():
        torch.testing.assert_close(compiled(x), want)


def test_sizes_stay_dynamic_and_the_function_s_guards_become_the_model_s():
    @af.jit
    def halves(x):
        return np.concatenate([x, x]).reshape(-1, 2)[:20] * x.shape[1] ** 0.5

    graphs = []
    compiled = torch.compile(lambda x: halves(x + 1), backend=counting(graphs), dynamic=True, fullgraph=True)
    for rows, graph_count in [(3, 1), (2, 1), (9, 2), (30, 2)]:
        x = torch.randn(rows, 4)
        torch.testing.assert_close(compiled(x), halves(x + 1))
        assert len(graphs) == graph_count


def test_nested_results_integer_outputs_and_layouts():
    @af.jit
    def describe(pair, how):
        x, y = pair
        total = x + y
        return [total, (total, x)], getattr(x, how)(axis=1), y.sum()

    def model(x, y):
        return describe((x * 2, y), "argmax")

    x, y = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last), torch.randn(5, requires_grad=True)
    got, want = torch.compile(model, backend="aot_eager", fullgraph=True)(x, y), model(x, y)
    torch.testing.assert_close(got, want)
    assert got[0][0].stride() == x.stride()
    assert torch.autograd.grad(got[0][0].sum() + got[2], y)[0].tolist() == [25] * 5


def test_changing_scalars_and_several_functions():
    compiled, x = torch.compile(lambda f, x, a: f(x, x, a), backend="aot_eager", fullgraph=True), torch.ones(3)
    first, second = af.jit(axpy), af.jit(lambda x, y, a: x - a * y)
    calls = [(first, 2.0), (first, 3.5), (first, 4.5), (second, 3.5), (first, 1), (first, 2), (first, 5)]
    assert [compiled(function, x, a)[0].item() for function, a in calls] == [3, 4.5, 5.5, -2.5, 2, 3, 6]


def test_what_an_operator_cannot_do_runs_between_graphs():
    weight = torch.full((3,), 5.0, requires_grad=True)

    @af.jit
    def increment(x):
        x += 1

    scale, named = af.jit(lambda x: x * weight), af.jit(lambda x, dtype: {"y": x.astype(dtype), "rows": len(x)})

    def model(x):
        h = x * 2
        increment(h)
        result = named(scale(h), np.float64)
        return result["y"].sum() * result["rows"]

    loss = torch.compile(model, backend="aot_eager")(torch.ones(3))
    assert loss.item() == 135
    assert torch.autograd.grad(loss, weight)[0].tolist() == [9, 9, 9]
    with pytest.raises(Exception, match="updates an array in place"):
        torch.compile(lambda x: increment(x), backend="aot_eager", fullgraph=True)(torch.ones(3))


def test_a_module_s_attribute_with_a_dict_result():
    module, x = torch.nn.Module(), torch.randn(2, 3)
    module.function = af.jit(lambda x: {"p": softmax(x)})
    torch.testing.assert_close(torch.compile(lambda x: module.function(x)["p"], backend="aot_eager")(x), x.softmax(-1))


def test_a_rebound_global_is_followed_or_reported(monkeypatch):
    function, x = af.jit(lambda x: x * TEMPERATURE), torch.ones(3, requires_grad=True)
    compiled = torch.compile(lambda x: function(x), backend="aot_eager", fullgraph=True)
    early = compiled(x)
    monkeypatch.setitem(globals(), "TEMPERATURE", 7.0)
    with pytest.raises(GradientError, match="between a compiled model's forward and backward"):
        early.sum().backward()
    late = compiled(x)
    assert late.tolist() == torch.autograd.grad(late.sum(), x)[0].tolist() == [7, 7, 7]
    monkeypatch.setitem(globals(), "TEMPERATURE", torch.ones(3, requires_grad=True))
    with pytest.raises(GradientError, match="reset"):
        compiled(x)
    monkeypatch.setitem(globals(), "TEMPERATURE", np.ones((2, 3), np.float32))
    with pytest.raises(ArgumentError, match="other shapes"):
        compiled(x)


def test_a_tracing_error_arrives_as_itself():
    function = af.jit(lambda x: np.linalg.svd(x))
    with pytest.raises(af.TraceError, match="svd"):
        torch.compile(lambda x: function(x + 1), backend="aot_eager")(torch.ones(3, 3))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "record",
    [torch.jit.trace, lambda f, x: make_fx(f)(x), lambda f, x: make_fx(f, pre_dispatch=True)(x)],
    ids=["torchscript", "make_fx", "pre_dispatch"],
)
def test_recorders_are_refused(record):
    function, x = af.jit(softmax), torch.randn(2, 3)
    for _ in range(3):
        function(x)
    with pytest.raises(ArgumentError, match=r"Use torch\.compile"):
        record(lambda x: function(x) + x, x)
