"""The backend as a whole: its options, what it leaves to PyTorch, and how it divides a graph."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from autofuse.api.pytorch.backend import compile_graph
from autofuse.frontend.pytorch import matmul, passes
from tests.pytorch.watching import assert_agree, check, compiled, with_gradients


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def test_the_backend_has_its_name_and_logs(capsys):
    def layer(x, weight):
        return F.gelu(x @ weight + 1).sort().values

    arguments = torch.randn(3, 4), torch.randn(4, 5)
    assert_agree(torch.compile(layer, backend="autofuse", options={"log": True})(*arguments), layer(*arguments))
    assert capsys.readouterr().err.splitlines() == [
        "autofuse: inference graph: 1 fusion (1 distinct), 2 operators left to PyTorch",
        "  fused    1 x add gelu (float32[3, 5])",
        "  left     1 x aten.mm.default: matrix product",
        "  left     1 x aten.sort.default: autofuse has no lowering for it",
    ]


@pytest.mark.parametrize("how", [{"mode": "max-autotune"}, {"options": {"logs": True}}])
def test_an_unknown_setting_is_refused(how):
    with pytest.raises(Exception, match="the autofuse backend has no"):
        torch.compile(lambda x: x + 1, backend=compile_graph, **how)(torch.ones(2))


@torch.library.custom_op("autofuse_tests::add_one", mutates_args=["x"])
def add_one(x: torch.Tensor) -> None:
    x += 1


def test_everything_else_runs_in_pytorch(device):
    def awkward(x):
        y = torch.fft.ifft(torch.fft.fft(x * 2) * 1j).imag + x.cpu().to(device)
        add_one(y)
        y = torch.cond(y.sum() > 0, torch.cos, torch.sin, (y,))
        return (
            y.exp().topk(2).values.sum() + y[y > 0].sum(),
            y.as_strided((2, 2), (1, 2), 1) * 2,
            y.view(torch.int32) + 0,
        )

    x = torch.randn(4, 6, device=device)
    found, wanted = compiled(awkward)[0](x), awkward(x)
    assert_agree((*found[:2], found[2].view(torch.float32)), (*wanted[:2], wanted[2].view(torch.float32)))


def test_graph_breaks(device):
    def branching(x):
        y = x.exp() - 1
        return y.tanh() if y.sum().item() > 0 else y.sigmoid()

    fused = torch.compile(branching, backend=compile_graph)
    for sign in (1, -1):
        x = (torch.rand(7, device=device) * sign).requires_grad_()
        assert_agree(with_gradients(fused, x), with_gradients(branching, x))


def test_equal_layers_share_a_fusion(device):
    model = nn.Sequential(*(module for _ in range(4) for module in (nn.Linear(8, 8), nn.LayerNorm(8), nn.SiLU())))
    with torch.inference_mode():
        watcher = check(model.to(device), torch.randn(3, 8, device=device), left=["addmm"])
    assert (len(watcher.fusions), len({fusion.key for fusion in watcher.fusions})) == (4, 1)


def test_only_dead_intermediates_are_overwritten(device):
    def block(x, w):
        dead, read_later, returned, turned = x @ w, w @ x, x @ x, w @ w
        first = (dead.view(2, 2, 4).exp().view(4, 4) @ read_later.sin()) + read_later
        return first, returned[0], returned.cos() @ (turned + turned.t()), x.tanh()

    x, w = torch.randn(2, 4, 4, device=device)
    before = x.clone()
    watcher = check(block, x, w, left=["mm"])
    assert torch.equal(x, before)
    in_place = [fusion.name for fusion in watcher.fusions if any(r.into is not None for r in fusion.region.results)]
    assert sorted(in_place) == ["add", "exp"]


@pytest.mark.parametrize("how", [{}, {"dynamic": True}, {"cache": True}], ids=str)
def test_a_second_backward_pass_finds_the_saved_tensors_intact(device, how):
    x, w = (torch.randn(4, 4, device=device, requires_grad=True) for _ in range(2))
    loss = compiled(lambda x, w: ((x @ w).tanh() @ w).sigmoid().sum(), **how)[0](x, w)
    first, second = (torch.autograd.grad(loss, (x, w), retain_graph=True) for _ in range(2))
    assert all(map(torch.equal, first, second))


def test_a_second_pass_starts_from_a_stored_result(device, monkeypatch):
    def centred(a, b, c):
        total = a + b + c
        return total, total - total.mean(0)

    for name in ("FEWEST_ELEMENTS", "SHORTEST_REDUCTION"):
        monkeypatch.setattr(passes, name, 1)
    watcher = check(centred, *torch.randn(3, 1024, 8, device=device))
    assert [len(fusion.region.inputs) for fusion in watcher.fusions] == [3, 2]


def test_the_gradient_of_cross_entropy_needs_no_reduction(device):
    logits, labels = torch.randn(4, 9, device=device, requires_grad=True), torch.tensor([8, -100, 0, 3], device=device)
    *_, backward = check(F.cross_entropy, logits, labels).fusions
    assert not any(step.target is torch.ops.aten.sum.dim_IntList for step in backward.region.steps)

    def picked(values, index):
        return torch.where(torch.arange(9, device=device) == index, values, 0).sum(-1, keepdim=True)

    check(picked, logits[:, :1].detach(), torch.tensor([[9], [-1], [0], [8]], device=device))


def test_a_dynamic_size_does_not_keep_its_tensor(device):
    def block(x, weight):
        flat = x.exp().flatten(0, 1)
        return flat.tanh() @ weight / flat.shape[0]

    x, weight = torch.randn(3, 5, 4, device=device, requires_grad=True), torch.randn(4, 6, device=device)
    forward, *_ = check(block, x, weight, left=["mm"], dynamic=True).fusions
    assert len(forward.region.results) == 1


def test_a_long_chain_with_many_inputs(device):
    tensors = list(torch.randn(420, 4, device=device))
    assert len(check(lambda tensors: sum(x * 2 for x in tensors), tensors).fusions) > 1


@pytest.mark.parametrize("transposed", [False, True])
def test_misaligned_products_are_padded(device, monkeypatch, transposed):
    monkeypatch.setattr(matmul, "_gains_by_padding", lambda a, b: any(matmul.missing_elements(a, b)))
    shapes = (5, 11), (13, 11) if transposed else (11, 13), (13,)
    arguments = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    check(lambda x, w, bias: torch.addmm(bias, x, w.t() if transposed else w), *arguments, left=["mm"])


@pytest.mark.parametrize(("height", "length"), [(19, 129), (16, 134), (23, 140), (8, 151)])
def test_a_misaligned_result_is_written_in_pieces(device, monkeypatch, height, length):
    monkeypatch.setattr(matmul, "_gains_by_padding", lambda a, b: any(matmul.missing_elements(a, b)))
    monkeypatch.setattr(matmul, "MIN_PIECE", 1)
    x, weight = torch.randn(height, 8, device=device), torch.randn(length, 8, device=device)
    assert not check(F.linear, x, weight, left=["staggered_mm"]).fusions
    torch._dynamo.mark_dynamic(x, 0)
    check(F.linear, x.requires_grad_(), weight.requires_grad_(), left=["staggered_mm", "mm"])


def test_no_cuda_graph_on_the_cpu(capsys):
    x = torch.randn(4, requires_grad=True)
    check(torch.sin, x, cuda_graphs=True, log=True)
    assert "no CUDA graph for the forward graph: it runs on cpu" in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.parametrize("is_training", [False, True])
def test_cuda_graphs(is_training):
    from torch._inductor.cudagraph_trees import get_manager

    eager, other = (nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.GELU()).cuda() for _ in range(2))
    other.load_state_dict(eager.state_dict())
    fused = torch.compile(other, backend=compile_graph, mode="reduce-overhead")
    for batch in (4, 4, 4, 6, 6, 6, 9, 9, 9, 6):
        x = torch.randn(batch, 8, device="cuda", requires_grad=is_training)
        torch.compiler.cudagraph_mark_step_begin()
        with torch.set_grad_enabled(is_training):
            assert_agree(with_gradients(fused, x), with_gradients(eager, x), 1e-3)
    assert_agree(other.state_dict(), eager.state_dict())
    assert list(get_manager(0).get_roots())


@pytest.mark.gpu
def test_a_replayed_graph_appends_to_a_cache():
    def decode(cache, position, key):
        cache.index_copy_(0, position, key * 2)
        return (cache @ key.t()).softmax(0)

    fused = torch.compile(decode, backend=compile_graph, mode="reduce-overhead")
    found, wanted = (torch.zeros(6, 8, device="cuda") for _ in range(2))
    torch._dynamo.mark_static_address(found)
    for step in range(6):
        arguments = torch.tensor([step], device="cuda"), torch.randn(1, 8, device="cuda")
        assert_agree((fused(found, *arguments), found), (decode(wanted, *arguments), wanted))


@pytest.mark.gpu
def test_a_replayed_graph_draws_new_numbers():
    fused = torch.compile(lambda x: F.dropout(x, 0.5), backend=compile_graph, options={"cuda_graphs": True})
    x = torch.ones(256, device="cuda")
    assert len({tuple(fused(x).tolist()) for _ in range(5)}) == 5
