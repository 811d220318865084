"""A call gives the gradients that its tensors require, or says why it cannot."""

import numpy as np
import pytest
import scipy.special

import autofuse as af
from autofuse.ir.ops import OPS
from autofuse.runtime.errors import GradientError
from benchmarks.suite import BY_NAME
from tests.runtime.functions import axpy, layer_norm, normal, softmax

torch = pytest.importorskip("torch")


def leaf(*shape, dtype=np.float64, seed=0):
    return torch.from_numpy(normal(*shape, dtype=dtype, seed=seed)).requires_grad_()


def moving(x, y):
    joined = np.concatenate([x[::-1, 1:], y.T[:, ::2]], axis=1)
    joined[1:, 0] = x[:-1, 2] * 3
    return np.pad(joined, 1).reshape(2, -1).T * np.arange(2), np.roll(x, 1, axis=1)[:, None] * y[0, :, None, None]


def reducing(x, y):
    picked = np.take_along_axis(x, x.argmax(axis=1)[:, None], axis=1)
    return x.prod(axis=0), y.min(), picked * x[[0, -1, 0]].std(), np.where(x > 0, x, y.T) * np.array([1.0, 2, 4])


def scalar_functions(x, y):
    small, positive = np.tanh(x), np.abs(y.T) + 1
    return np.cbrt(x) + positive**x + np.arctanh(small) * np.log1p(positive) + x % positive + np.rint(x) + x // 0.3


@pytest.mark.parametrize("function", [moving, reducing, scalar_functions])
def test_gradients_agree_with_finite_differences(function):
    assert torch.autograd.gradcheck(af.jit(function), (leaf(4, 3), leaf(3, 4)))


def test_second_derivatives():
    assert torch.autograd.gradgradcheck(af.jit(softmax), (leaf(2, 3),))


def test_every_operation_that_numpy_code_can_reach_has_a_pytorch_operator():
    from autofuse.runtime.pytorch.replay import _OPERATORS

    reachable = {name for name in OPS if hasattr(np, name) or hasattr(scipy.special, name)}
    assert [name for name in reachable - _OPERATORS.keys() if not hasattr(torch, name)] == []


def test_bfloat16_gradients_match_pytorch():
    case = BY_NAME["layer_norm"]
    arguments = [leaf(*shape, seed=seed).bfloat16() for seed, shape in enumerate([(3, 64), (64,), (64,)])]
    seed = leaf(3, 64, seed=9).bfloat16()
    got = torch.autograd.grad(af.jit(case.array)(*arguments), arguments, seed)
    want = torch.autograd.grad(case.torch(*(argument.float() for argument in arguments)), arguments, seed.float())
    torch.testing.assert_close(got, want)


def test_one_tensor_passed_twice_and_a_changing_scalar():
    function, x = af.jit(axpy), leaf(5)
    for a in (2.0, -7.0):
        assert torch.autograd.grad(function(x, x, a).sum(), x)[0].tolist() == [a + 1] * 5


def test_a_parameter_read_through_self_gets_its_gradient():
    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(3))

        @af.jit
        def forward(self, x):
            return x * self.weight

    model = Scale()
    model(torch.full((2, 3), 4.0)).sum().backward()
    assert model.weight.grad.tolist() == [8, 8, 8]


def test_grad_mode_is_followed_from_call_to_call():
    function, x = af.jit(softmax), leaf(2, 3)
    with torch.no_grad():
        assert not function(x).requires_grad
    assert function(x).requires_grad
    assert not function(x.detach()).requires_grad
    with torch.inference_mode():
        assert not function(x).requires_grad


def test_an_update_in_place_is_refused_and_changes_nothing():
    @af.jit
    def accumulate(total, x):
        total += x

    total = torch.zeros(3, dtype=torch.float64)
    with pytest.raises(GradientError, match="Return a new array"):
        accumulate(total, leaf(3))
    assert not total.any()


def test_an_update_under_no_grad_invalidates_what_autograd_saved():
    @af.jit
    def step(weight):
        weight -= 1

    weight = leaf(3)
    loss = (weight * weight).sum()
    with torch.no_grad():
        step(weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_numpy_result_cannot_carry_a_gradient():
    with pytest.raises(GradientError, match="as_tensor"):
        af.jit(layer_norm)(normal(2, 3, dtype=np.float64), leaf(3), leaf(3))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_mode_is_refused():
    forward, x = torch.autograd.forward_ad, torch.ones(2, 3)
    function = af.jit(softmax)
    function(x)
    with forward.dual_level(), pytest.raises(GradientError, match="reverse mode"):
        function(forward.make_dual(x, x))


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.vmap])
def test_function_transforms_are_refused(transform):
    function = af.jit(softmax)
    function(torch.ones(3))
    with pytest.raises(af.AutofuseError, match=r"torch\.func"):
        transform(lambda x: function(x).sum())(torch.ones(3, 3))
