"""A restart loads a graph's plans from disk, and never those of a graph that does something else."""

import contextlib
import copy
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from autofuse.api.pytorch import backend, plan_cache
from tests.pytorch.watching import assert_agree, check, compiled, with_gradients


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOFUSE_CACHE", str(tmp_path))
    return tmp_path / "plans"


@pytest.fixture
def planned(monkeypatch):
    """The graphs that were divided, and so did not come from the cache."""
    graphs, plan = [], backend.plan
    monkeypatch.setattr(backend, "plan", lambda graph: graphs.append(graph) or plan(graph))
    return graphs


def layer(x, weight):
    return F.gelu(x @ weight) * torch.tensor([1.0, 2.0, 3.0], device=x.device)


def test_a_new_process_loads_both_passes():
    script = """if True:
        import torch
        from autofuse.api.pytorch.backend import compile_graph
        x = torch.arange(6.0).view(2, 3).requires_grad_()
        torch.compile(lambda x: (x @ x.t()).square().sum(), backend=compile_graph)(x).backward()
        print(torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"], x.grad.int().tolist())
    """
    printed = [subprocess.check_output([sys.executable, "-c", script], text=True).strip() for _ in range(2)]
    assert printed == [f"{hits} [[168, 244, 320], [600, 856, 1112]]" for hits in (0, 1)]


def test_loaded_plans_train_a_model(device, planned):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)).to(device)
    eager = copy.deepcopy(model)
    for _ in range(2):
        x = torch.randn(2, 3, 8, 8, device=device, requires_grad=True)
        fused, watcher = compiled(model, cache=True)
        assert_agree(with_gradients(fused, x), with_gradients(eager, x), 1e-3)
        assert_agree(model.state_dict(), eager.state_dict(), 1e-3)
        assert len(watcher.plans) == len(planned) == 2


def test_a_loaded_plan_keeps_its_constants(device, planned):
    for _ in range(2):
        check(layer, torch.randn(2, 4, device=device), torch.randn(4, 3, device=device), left=["mm"], cache=True)
    assert len(planned) == 1


def test_a_loaded_plan_keeps_its_guards(planned):
    def sums(x):
        return [part.sum() for part in x.split(4)], x[:6].exp()

    for _ in range(2):
        fused, _ = compiled(sums, dynamic=True, cache=True)
        for length in (7, 8, 5, 3, 13):
            x = torch.randn(length)
            assert_agree(fused(x), sums(x))
    assert len(planned) == 4  # 7 and 8 share one


def test_a_loaded_plan_draws_from_the_seed(planned):
    def masks():
        fused, _ = compiled(lambda x: F.dropout(x, 0.5), cache=True)
        torch.manual_seed(1)
        return [fused(torch.ones(64)).tolist() for _ in range(2)]

    first, second = masks(), masks()
    assert (first, len(planned)) == (second, 1)
    assert first[0] != first[1]


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def test_settings_that_change_the_traced_graph_have_their_own_plans(device, planned):
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x) @ x.mT, torch.arange(3, device=x.device) / 2

    x = torch.randn(1, 2, 8, 8, device=device)
    settings = [contextlib.nullcontext(), default_dtype(torch.float64), sdpa_kernel(SDPBackend.MATH)]
    settings += [torch.autocast(device, dtype) for dtype in (torch.bfloat16, torch.float16)]
    for setting in settings:
        with setting:
            assert_agree(compiled(attend, cache=True)[0](x), attend(x))
    assert len(planned) == len(settings)


def test_inputs_that_differ_have_their_own_plans(planned):
    x = torch.randn(4, 4)
    for given in (x, x.t(), x.double(), x[:3], x.clone().requires_grad_()):
        check(torch.sin, given, cache=True)
    assert len(planned) == 6


def test_inputs_that_alias_do_not_get_the_plan_of_others():
    def update(a, b):
        a += 1
        return a * b

    compiled(update, cache=True)[0](torch.ones(4), torch.ones(4))
    x = torch.ones(8)
    assert compiled(update, cache=True)[0](x[:4], x[2:6]).tolist() == [4, 4, 2, 2]


def test_a_custom_operator_may_change_between_runs():
    for factor in (2, 3):
        with torch.library._scoped_library("autofuse_changing", "FRAGMENT") as library:
            library.define("scale(Tensor x) -> Tensor")
            library.impl("scale", lambda x, factor=factor: x * factor, "CompositeImplicitAutograd")
            fused, _ = compiled(lambda x: torch.ops.autofuse_changing.scale(x), cache=True)
            assert fused(torch.ones(2)).tolist() == [factor] * 2


def test_a_damaged_entry_is_a_miss(folder, planned):
    check(torch.sin, torch.randn(4), cache=True)
    [entry] = folder.glob("*/*")
    entry.write_bytes(entry.read_bytes()[:100])
    check(torch.sin, torch.randn(4), cache=True)
    assert len(planned) == 2


def test_a_folder_that_others_can_write_is_not_used(folder):
    folder.mkdir()
    folder.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="not caching plans"):
        check(torch.sin, torch.randn(4), cache=True)
    assert not list(folder.iterdir())


def test_the_least_recently_used_entries_go(folder, monkeypatch, planned):
    monkeypatch.setattr(plan_cache, "MOST_ENTRIES", 2)
    for length in (2, 3, 2, 4, 2):
        check(torch.sin, torch.randn(length), cache=True)
    assert (len(list(folder.iterdir())), len(planned)) == (2, 3)
