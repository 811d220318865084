"""Where PyTorch's rules differ from NumPy's, or reach beyond a single operator."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from autofuse.frontend.pytorch.plan import IN_PLACE
from tests.pytorch.watching import Watcher, assert_agree, check, compiled, with_gradients


def test_type_promotion(device):
    def mixed(small, half, brain, single, flag):
        wide = torch.tensor(2.5, dtype=torch.float64, device=device)
        by_category = small * 0.5, small / small.clamp(min=1), flag + flag, flag * 3, half + small, half * wide
        return *by_category, half + brain, brain * single, small + 200, small.sum(), small > 2.5, flag.cumsum(0) + 1

    small = torch.randint(0, 200, (3, 8), dtype=torch.uint8, device=device)
    floats = [torch.randn(3, 8, dtype=dtype, device=device) for dtype in (torch.half, torch.bfloat16, torch.float)]
    check(mixed, small, *floats, small > 99, left=["cumsum"])


def test_integer_division_and_shifts(device):
    def divisions(x, y):
        rounded = [torch.div(x, y, rounding_mode=mode) for mode in ("floor", "trunc")]
        return *rounded, x % y, torch.fmod(x, y), x << 2, x >> y.abs(), x**2

    x = torch.arange(-9, 9, dtype=torch.int32, device=device)
    check(divisions, x, torch.tensor([3, -4] * 9, dtype=torch.int32, device=device))


def test_a_cpu_scalar_tensor_joins_any_device(device):
    fused, _ = compiled(lambda x, scale: x * scale + 1)
    x = torch.randn(5, device=device)
    for scale in (torch.tensor(2.0), torch.tensor(-3.0)):
        assert_agree(fused(x, scale), x * scale + 1)


def test_output_strides(device):
    def layouts(image, plain):
        kept = image + 1, plain + image, image + plain, image.permute(0, 2, 1, 3).exp(), image[:, ::2] * 2
        return *kept, image.contiguous(), plain.to(memory_format=torch.channels_last), torch.cat([image, image], 1)

    plain = torch.randn(2, 6, 4, 5, device=device)
    check(layouts, plain.contiguous(memory_format=torch.channels_last).requires_grad_(), plain)


def test_overlapping_and_offset_inputs(device):
    storage = torch.randn(40, device=device)
    check(lambda a, b: (a * b).sum(0), storage.as_strided((6, 7), (2, 3), 1), storage[3:10].expand(6, 7))


def _slices(x, y):
    x[1:] += x[:-1].clone()
    x[:, 0] = y[:, 1]
    return x * 2


def _through_views(x, y):
    x.t()[1].mul_(3)
    x.view(-1)[::5].zero_()
    return x.t(), y + x


def _swap(x, y):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)
    return (old,)


def _read_after_a_product(x, y):
    product = x @ y
    x.add_(1)
    return product, x @ y


def _transposed(x, y):
    x.copy_(x.t() + y)
    return (x,)


@pytest.mark.parametrize("update", [_slices, _through_views, _swap, _read_after_a_product, _transposed])
@pytest.mark.parametrize("is_shared", [False, True])
def test_inputs_are_updated(device, update, is_shared):
    def run(function):
        storage = torch.arange(40.0, device=device)
        x, y = storage[:16].view(4, 4), storage[16:32] if is_shared else storage[20:36].clone()
        return function(x, y.view(4, 4)), storage, y

    assert_agree(run(compiled(update)[0]), run(update))


def test_an_update_needs_no_copy(device):
    def descend(weight, velocity, gradient):
        weight.sub_(velocity.mul_(0.9).add_(gradient), alpha=0.1)

    tensors = torch.randn(3, 7, 9, device=device)
    expected, (fused, watcher) = tensors.clone(), compiled(descend)
    arguments = [x.clone() for x in tensors]
    fused(*arguments)
    descend(*expected)
    assert_agree(arguments, list(expected))
    assert not watcher.left


@pytest.mark.parametrize(
    "subscript",
    [lambda at: (slice(None), at), lambda at: (slice(2), slice(5, 7)), lambda at: (..., 3)],
    ids=["indices", "slices", "position"],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_small_update_copies_nothing_else(device, subscript, dynamic):
    def append(cache, at):
        cache[subscript(at)] = at.sum() * 0.5
        return cache.sum(1)

    at, caches = torch.tensor([4, 9], device=device), torch.randn(3, 16, 8, device=device).repeat(2, 1, 1, 1)
    fused, watcher = compiled(append, dynamic=dynamic)
    assert_agree((fused(caches[0], at), caches[0]), (append(caches[1], at), caches[1]))
    assert set(watcher.left.values()) == {IN_PLACE}


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("step", [1, 2], ids=["dense", "with gaps"])
@pytest.mark.parametrize(
    "update", [lambda x, w: x.mul_(3), lambda x, w: x.add_(w), lambda x, w: x[1].zero_()], ids=["all", "by w", "row"]
)
def test_gradients_follow_from_an_input_as_it_was_before_its_update(device, update, step, requires_grad):
    def function(x, w):
        result = (x * 2 + w).sin() * w
        update(x, w)
        return result

    def run(forward):
        x = (source * 1)[::step]
        return torch.autograd.grad(forward(x, weight).sum(), weight), x

    source = torch.randn(8, 6, device=device, requires_grad=requires_grad)
    weight = torch.randn(6, device=device, requires_grad=True)
    assert_agree(run(compiled(function)[0]), run(function))


def test_a_later_region_reads_the_values_from_before_an_update(device):
    def update(cache, at, weight):
        before = cache * 2
        cache[at] = 7.0
        return before + cache @ weight

    cache, others = torch.randn(8, 4, device=device), (torch.tensor([1], device=device), torch.eye(4, device=device))
    found, wanted = cache.clone(), cache.clone()
    assert_agree((compiled(update)[0](found, *others), found), (update(wanted, *others), wanted))


def test_assigning_to_slices_is_fused(device):
    def shifted(x):
        y = torch.zeros_like(x)
        y[1:, 1:] = x[:-1, :-1]
        y[:, 0] += x[:, -1]
        return y

    assert len(check(shifted, torch.randn(5, 6, device=device)).fusions) == 1


def test_outputs_alias_as_in_eager(device):
    def outputs(x):
        y = x + 1
        return x[1:], y, y.t(), x + 1, x.clone(), y.clone()

    x = torch.randn(3, 4, device=device)
    view, y, transposed, *separate = compiled(outputs)[0](x)
    assert (view.data_ptr(), transposed.data_ptr()) == (x[1:].data_ptr(), y.data_ptr())
    assert len({tensor.data_ptr() for tensor in (x, y, *separate)}) == 5


def test_results_can_be_updated_in_place(device):
    def layers(x, weight):
        return x @ weight, (x @ weight.t() + 1).neg()

    x, weight = torch.randn(2, 3, 4, device=device), torch.randn(4, 4, device=device, requires_grad=True)
    doubled = [lambda *args, f=f: [y.mul_(2) for y in f(*args)] for f in (compiled(layers)[0], layers)]
    assert_agree(*(with_gradients(function, x, weight) for function in doubled))


def test_an_optimizer_step(device):
    models = [nn.Linear(3, 3, device=device)]
    models.append(copy.deepcopy(models[0]))
    for model, wrap in zip(models, (lambda step: step, partial(torch.compile, backend=Watcher())), strict=True):
        step = wrap(torch.optim.AdamW(model.parameters(), lr=0.1, foreach=False).step)
        for _ in range(2):
            model.weight.grad, model.bias.grad = model.weight.detach().sin(), model.bias.detach() + 1
            step()
    assert_agree(*(model.state_dict() for model in models))


def test_batch_norm_updates_its_statistics(device):
    x = torch.randn(4, 6, 5, 5, device=device).contiguous(memory_format=torch.channels_last).requires_grad_()
    eager, other = (nn.BatchNorm2d(6, device=device) for _ in range(2))
    fused, watcher = compiled(other)
    for _ in range(2):
        assert_agree(with_gradients(fused, x), with_gradients(eager, x))
    assert_agree(other.state_dict(), eager.state_dict())
    assert not watcher.left


def test_autocast(device):
    layers = [nn.Linear(16, 16), nn.LayerNorm(16), nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 16), nn.Softmax(-1)]
    model, x = nn.Sequential(*layers).to(device), torch.randn(8, 16, device=device)

    def run(forward):
        with torch.autocast(device, torch.bfloat16):
            output = forward(x)
        return output, torch.autograd.grad(output.float().square().sum(), list(model.parameters()))

    fused, watcher = compiled(model)
    assert_agree(run(fused), run(model), 0.05)
    assert "aten._foreach_copy_.default" in watcher.left


def test_an_explicit_cast_rounds(device):
    x = torch.randn(64, device=device)
    assert torch.equal(compiled(lambda x: x - x.bfloat16().float())[0](x), x - x.bfloat16().float())


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_float8_casts(device, dtype):
    def casts(x, narrow):
        return x.to(dtype), x.bfloat16().clamp(-448, 448).to(dtype), narrow.float() * 2

    edges = torch.tensor([0, -0.0, 447, 448, 463, 464, 465, 57344, 61440, 1e9, -torch.inf, torch.nan, 2**-10, 2**-17])
    x = torch.cat([edges, torch.randn(242) * torch.logspace(-5, 3, 242)]).to(device)
    every = torch.arange(256, device=device).to(torch.uint8).view(dtype)
    fused, watcher = compiled(casts)
    for found, wanted in zip(fused(x, every), casts(x, every), strict=True):
        assert found.dtype == wanted.dtype
        torch.testing.assert_close(found.float(), wanted.float(), rtol=0, atol=0, equal_nan=True)
    assert not watcher.left


@pytest.mark.parametrize("window", [(3, 2, 1), ((2, 3), (3, 1), (1, 0))])
def test_max_pooling_breaks_ties_as_eager_does(device, window):
    """Against the CPU's kernel: CUDA's channels-last one loses the gradient of a window that is all -inf."""
    x = torch.randint(-2, 2, (2, 3, 7, 8)).float()
    x = x.masked_fill(x < 0, -torch.inf).contiguous(memory_format=torch.channels_last).requires_grad_()
    fused, watcher = compiled(lambda x: F.max_pool2d(x, *window))
    actual = with_gradients(lambda x: fused(x.to(device)).cpu(), x)
    assert_agree(actual, with_gradients(lambda x: F.max_pool2d(x, *window), x))
    assert actual[0].is_contiguous(memory_format=torch.channels_last)
    assert not watcher.left


def test_negative_padding(device):
    def pads(x):
        return F.pad(x, (-1, 2, 1, -2), value=3.0) + 1, F.pad(x, (-2, -1)).exp(), F.pad(x, (3, -6)) * 2

    check(pads, torch.randn(2, 5, 6, device=device, requires_grad=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout(device, dtype):
    x = torch.ones(256, 512, dtype=dtype, device=device, requires_grad=True)
    fused, watcher = compiled(lambda x: (F.dropout(x * 3, 0.25), F.dropout(x * 3, 0.25)))
    torch.manual_seed(1)
    (first, second), later = fused(x), fused(x)[0]
    torch.manual_seed(1)
    assert torch.equal(fused(x)[0], first)
    assert first.unique().tolist() == [0, 4]
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    assert not watcher.left
    kept = (first != 0).float()
    assert kept.mean().item() == pytest.approx(0.75, abs=0.006)  # five standard deviations
    for other in (second, later, first.roll(1, 0), first.roll(1, 1)):
        assert (kept * (other != 0)).mean().item() == pytest.approx(0.75**2, abs=0.009)


def test_uniform_and_bernoulli_draws(device):
    fused, watcher = compiled(lambda x: (torch.rand(x.shape, device=device), torch.bernoulli(x, 0.3)))
    uniform, coins = fused(torch.empty(2**16, device=device))
    levels = torch.linspace(0, 1, 11, device=device)
    torch.testing.assert_close(uniform.quantile(levels), levels, rtol=0, atol=0.01)
    assert coins.mean().item() == pytest.approx(0.3, abs=0.01)
    assert not watcher.left


def test_equal_random_calls_draw_different_numbers(device):
    def draws(x):
        return x * (torch.randn_like(x) - torch.randn_like(x)), x * (torch.rand_like(x) - torch.rand_like(x))

    for difference in compiled(draws)[0](torch.ones(64, device=device, requires_grad=True)):
        assert difference.count_nonzero() == 64


def test_checkpointing_replays_dropout(device):
    def block(x):
        return checkpoint(lambda x: F.dropout(x.exp(), 0.5).square(), x, use_reentrant=False)

    x = torch.randn(128, device=device, requires_grad=True)
    output = compiled(block)[0](x)
    assert_agree(torch.autograd.grad(output.sum(), x)[0], 2 * output.detach())


def test_dynamic_shapes_compile_one_graph(device):
    def block(x, weight):
        h = F.layer_norm(x.true_divide(x.shape[0]).detach() + x, x.shape[-1:], weight) * x.shape[1] ** -0.5
        h = h.reshape(-1, x.shape[-1]).softmax(-1).view(x.shape) + torch.arange(x.shape[1], device=device)[:, None]
        return torch.cat([h[:, 1:], F.pad(h[:, :1], (1, -1))], 1).mean(0), F.max_pool2d(h, 2)

    fused, watcher = compiled(block, dynamic=True)
    for shape in [(3, 5, 8), (4, 7, 12), (6, 9, 34)]:  # PyTorch 2.11 guards on the parity of a pooled axis
        arguments = [torch.randn(size, device=device, requires_grad=True) for size in (shape, shape[-1:])]
        assert_agree(with_gradients(fused, *arguments), with_gradients(block, *arguments))
    # Dynamo computes `size ** -0.5` in CPU tensors, which a GPU's kernel then takes as a number.
    on_host = {"it runs on the CPU, in a graph for a GPU"} if device == "cuda" else set()
    assert (len(watcher.plans), set(watcher.left.values())) == (2, on_host)


def test_changing_numbers(device):
    fused, watcher = compiled(lambda x, scale, shift: x * scale + shift, dynamic=True)
    x = torch.randn(6, device=device)
    for scale, shift in [(0.5, 3), (1.25, 4), (-2.0, 7)]:
        assert_agree(fused(x, scale, shift), x * scale + shift)
    assert len(watcher.plans) == 1


def test_empty_tensors(device):
    def sums(x, y):
        return (x * 2).sum(0) + y, x.exp(), torch.cat([x, y[None]]).mean(0)

    check(sums, torch.randn(0, 4, device=device, requires_grad=True), torch.randn(4, device=device))


def test_an_index_out_of_range_raises():
    fused, _ = compiled(lambda table, ids: F.embedding(ids, table) + 1)
    for bad in (5, -1):
        with pytest.raises(IndexError):
            fused(torch.randn(5, 3), torch.tensor([0, bad]))


def test_operators_that_only_a_gpu_reaches(device):
    def block(x, weight, kernel, bias):
        normed = F.rms_norm(x, (8,), weight) + torch._weight_norm(x, weight[:4].view(4, 1, 1, 1), 0)
        return F.conv2d(normed, kernel, bias).relu()

    shapes = (4, 3, 6, 8), (8,), (5, 3, 1, 1), (5,)
    arguments = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    fused, _ = compiled(block)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_agree(with_gradients(fused, *arguments), with_gradients(block, *arguments))
