"""Every accepted operator against eager PyTorch, forward and backward, on the samples of PyTorch's OpInfo database.

By default a seeded share of the operators gets one sample each. `--examples N` gives every operator N samples, and
AUTOFUSE_TEST_ALL_OPERATORS=1 runs every sample of every operator in four dtypes.
"""

import functools
import os
import random
import re
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch._functorch.aot_autograd import aot_function
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from autofuse.frontend.pytorch.decompositions import decompositions
from autofuse.frontend.pytorch.lowering import LOWERINGS
from tests.pytorch.watching import TOLERANCES, Watcher, assert_agree, with_gradients

pytest.importorskip("expecttest")  # OpInfo imports it

EVERYTHING = os.environ.get("AUTOFUSE_TEST_ALL_OPERATORS") == "1"
EXAMPLES = int(os.environ.get("AUTOFUSE_TEST_EXAMPLES", 0))
SAMPLED_OPERATORS = 64
DTYPES = (torch.float32, torch.bfloat16, torch.int32, torch.bool)

TOP_LEVEL = """
    __getitem__ __rpow__ __rmod__ _native_batch_norm_legit _softmax_backward_data abs acos acosh add addcdiv addcmul all
    amax amin aminmax any arange argmax argmin asin asinh atan atan2 atanh bfloat16 bitwise_and bitwise_left_shift
    bitwise_not bitwise_or bitwise_right_shift bitwise_xor bool cat ceil chunk clamp clamp_max clamp_min clone
    constant_pad_nd contiguous copysign cos cosh count_nonzero deg2rad div double eq erf erfc exp exp2 expand expm1 fill
    flip floor floor_divide fmax fmin fmod frac full full_like gather ge gt half heaviside hypot index_select isinf
    isnan isneginf isposinf le lerp linalg.vector_norm log log10 log1p log2 log_softmax logaddexp logaddexp2 logical_and
    logical_not logical_or logical_xor logit logsumexp long lt masked_fill max maximum mean min minimum mul nan_to_num
    nansum native_batch_norm native_dropout_backward native_layer_norm ne neg new_full new_ones new_zeros ones ones_like
    permute pow prod rad2deg reciprocal remainder repeat reshape roll round rsqrt rsub scalar_tensor select
    select_scatter sgn sigmoid sign signbit sin sinc sinh slice slice_scatter softmax split split_with_sizes sqrt square
    squeeze stack std std_mean sub sum t tan tanh torch.ops.aten._safe_softmax.default transpose tril triu true_divide
    trunc unbind unsqueeze var var_mean view where xlogy zero_ zeros zeros_like
"""
FUNCTIONAL = """
    batch_norm binary_cross_entropy_with_logits celu cross_entropy elu embedding gelu glu group_norm hardshrink
    hardsigmoid hardswish hardtanh huber_loss instance_norm interpolate layer_norm leaky_relu logsigmoid max_pool2d mish
    mse_loss nll_loss normalize pad pixel_shuffle pixel_unshuffle prelu relu relu6 rms_norm silu smooth_l1_loss
    soft_margin_loss softplus softshrink threshold
"""
NAMES = [*TOP_LEVEL.split(), *(f"nn.functional.{name}" for name in FUNCTIONAL.split())]
CHOSEN = NAMES if EVERYTHING or EXAMPLES else sorted(random.Random(0).sample(NAMES, SAMPLED_OPERATORS))

# OpInfo has no entry for these, has only random results, or reaches them only on CUDA, with dynamic sizes or under
# another name. The other files test them.
TESTED_ELSEWHERE = """
    __lshift__ __rshift__ _fused_rms_norm _fused_rms_norm_backward _weight_norm_interface addmm alias bernoulli
    convolution cudnn_batch_norm cudnn_batch_norm_backward detach mm native_batch_norm native_dropout rand rand_like
    true_divide
"""

reached = set()


def accepted():
    names = {operator._opname for operator in [*LOWERINGS, *decompositions()] if operator.namespace == "aten"}
    return names | {"max_pool2d_with_indices", "max_pool2d_with_indices_backward"}  # rewritten, not lowered


@functools.cache
def database():
    # The import freezes the flags of torch.backends, which other tests set.
    with mock.patch.object(torch.backends, "disable_global_flags"):
        from torch.testing._internal.common_methods_invocations import op_db

    return op_db


def cases(name, device):
    """Each variant of the operator with each of its samples."""
    for info in (info for info in database() if info.name == name):
        for dtype in filter(lambda dtype, info=info: info.supports_dtype(dtype, device), DTYPES):
            has_gradient = info.supports_autograd and dtype in info.supported_backward_dtypes(device)
            for sample in info.sample_inputs(device, dtype, requires_grad=has_gradient):
                if name == "__rmod__" and not dtype.is_floating_point:  # eager CUDA's x % 0 is undefined
                    sample.input.masked_fill_(sample.input == 0, 1)
                if is_traceable(name, sample):
                    yield info, dtype, sample


def is_traceable(name, sample):
    """A mask makes the result's shape depend on data, and a sparse gradient is no strided tensor."""
    has_mask = name == "__getitem__" and any(getattr(x, "dtype", None) == torch.bool for x in tree_leaves(sample.args))
    return not has_mask and not sample.kwargs.get("sparse")


def noting(operator, decomposition):
    def decompose(*args, **kwargs):
        if (result := decomposition(*args, **kwargs)) is not NotImplemented:
            reached.add(operator._opname)
        return result

    return decompose


def compare(info, dtype, sample):
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = {position: leaf for position, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)}

    def function(*inputs):
        given = dict(zip(tensors, inputs, strict=True))
        first, args, kwargs = tree_unflatten([given.get(*pair) for pair in enumerate(leaves)], structure)
        # A view is imported only where a kernel reads it.
        return tree_leaves(tree_map_only(torch.Tensor, torch.clone, info.op(first, *args, **kwargs)))

    def run(function, widen=False):
        inputs = [
            x.detach().to(torch.float64 if widen and x.is_floating_point() else x.dtype, copy=True)
            for x in tensors.values()
        ]
        inputs = [copy.requires_grad_(x.requires_grad) for copy, x in zip(inputs, tensors.values(), strict=True)]
        return tree_leaves((with_gradients(function, *inputs), inputs))

    watcher, expected = Watcher(), run(function)
    stages = watcher.stages() | {"decompositions": {op: noting(op, parts) for op, parts in decompositions().items()}}
    with torch._dispatch.python.enable_python_dispatcher():
        actual = run(aot_function(function, **stages))
    for number, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        try:
            assert_agree(found, wanted, TOLERANCES.get(dtype))
        except AssertionError:  # eager PyTorch rounds more often, so agreeing with the exact result is right too
            assert_agree(found, run(function, widen=True)[number].to(wanted.dtype), TOLERANCES.get(dtype))
    targets = (step.target._opname for fusion in watcher.fusions for step in fusion.region.steps)
    reached.update(name.replace("max_pool2d", "max_pool2d_with_indices") for name in targets)


@pytest.mark.parametrize("name", CHOSEN)
def test_operator_agrees_with_eager(device, name):
    samples = list(cases(name, device))
    assert samples
    if not EVERYTHING:
        samples = random.Random(name).sample(samples, min(EXAMPLES or 1, len(samples)))
    failures = []
    for info, dtype, sample in samples:
        try:
            compare(info, dtype, sample)
        except Exception as error:
            failures.append(f"{info.full_name} {dtype} {sample.summary()}: {error!r}"[:600])
    assert not failures, f"{len(failures)} of {len(samples)}\n" + "\n".join(failures[:3])


@pytest.mark.skipif(not EVERYTHING, reason="needs AUTOFUSE_TEST_ALL_OPERATORS=1")
def test_the_samples_reached_every_operator():
    assert accepted() - reached - set(TESTED_ELSEWHERE.split()) == set()


def test_the_manual_lists_the_operators():
    section = Path(__file__).parents[2].joinpath("docs/pytorch.md").read_text().split("## Operators")[1].split("##")[0]
    rows = [line for line in section.splitlines() if line.startswith("|")]
    assert set(re.findall(r"`(\w+)`", "".join(rows))) == accepted()
