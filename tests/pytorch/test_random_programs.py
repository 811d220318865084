"""Random programs of views, assignments and arithmetic, against eager PyTorch.

`--examples N` draws N of them, from the seed AUTOFUSE_TEST_FIRST_SEED on.
"""

import os
import random

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.pytorch.watching import assert_agree, compiled, with_gradients

FIRST = int(os.environ.get("AUTOFUSE_TEST_FIRST_SEED", 0))
EXAMPLES = int(os.environ.get("AUTOFUSE_TEST_EXAMPLES", 12))

# {x}, {y} and {z} are earlier tensors, {d} an axis, {n} a small number, {part} a subscript and `at` two positions.
VALUES = """
    {x} + {y}; {x} * {y}; ({x} + 1) * t2; {x} * 0.5 + {n}; {x}.tanh(); {x}.sin(); {x}.relu()
    torch.where({x} > {y}, {z}, 0.25)
    {x}.sum({d}); {x}.amax({d}, keepdim=True); {x}.softmax({d}); {x} - {x}.mean({d}, keepdim=True); {x}.cumsum({d})
    {x} @ {y}; {x} @ {x}.mT; {x}.clone(); {x}.contiguous(); torch.zeros_like({x}); torch.cat([{x}, {y}], {d})
    {x}[{part}]; {x}[{part}]; {x}.transpose({d}, 0); {x}.flatten(); {x}.unsqueeze({d}); {x}.diagonal(); {x}.flip({d})
    {x}.expand_as({y}); {x}.reshape(2, -1); {x}.chunk(2, {d})[-1]; {x}.index_select({d}, at); {x}[..., at]
    {x}.index_add({d}, at, {x}.index_select({d}, at)); {x}.roll({n}, {d}); {x}.float().double()
"""
UPDATES = """
    {x}.mul_(0.5); {x}.add_({y}); {x}.copy_({y}); {x}.tanh_(); {x}.zero_(); {x}.masked_fill_({y} > 0, {n})
    {x}[{part}] = {n}; {x}[{part}] = {y}[{part}]; {x}[{part}] += {y}[{part}]; {x}[{part}] = {x}[{part}].sin()
    {x}[{part}] = {y}.mean(); {x}[at] = {y}[at]; {x}[..., at] = {n}; {x}[:, at] += 1; {x}[at] = {x}.sum(0)
    {x}.index_copy_({d}, at, {y}.index_select({d}, at)); {x}.index_fill_({d}, at, {n})
"""
SUBSCRIPTS = ["0", "-1", "1:2", ":", ":", "1:", ":-1", "::2", "2:3", ":1"]


def forms(text):
    return [form.strip() for line in text.strip().splitlines() for form in line.split(";")]


def inputs(seed, device):
    generator, draw = torch.Generator().manual_seed(seed), random.Random(seed)
    shapes = [(4, 6, 6), (4, 6, 6), draw.choice([(6, 6), (4, 1, 6), (6,)])]
    tensors = [torch.randn(shape, generator=generator, dtype=torch.float64).to(device) for shape in shapes]
    tensors[1] = tensors[1].mT if draw.random() < 0.3 else tensors[1]
    tensors[2].requires_grad_(seed % 2 == 1)
    return torch.tensor([1, 0], device=device), *tensors


def function_of(lines, results):
    names = {"torch": torch}
    exec("\n    ".join(["def program(at, t0, t1, t2):", *lines, f"return [{', '.join(results)}]"]), names)
    return names["program"]


def outcome(function, seed, device):
    arguments = inputs(seed, device)
    return tree_leaves((with_gradients(function, *arguments), arguments))


def disagreement(function, seed, device, wanted):
    try:
        assert_agree(outcome(function, seed, device), wanted, 1e-6)
    except Exception as error:
        return error


def draw_program(seed):
    """Keeps each line that eager PyTorch can run and differentiate."""
    draw, lines, names = random.Random(seed), [], ["t0", "t1", "t2"]
    for _ in range(draw.randint(4, 24)):
        is_update = draw.random() < 0.4
        operands = {name: draw.choice([*names, *names[-2:], "t0"]) for name in "xyz"}
        part = ", ".join(draw.choices(SUBSCRIPTS, k=draw.randint(1, 3)))
        form = draw.choice(forms(UPDATES if is_update else VALUES))
        line = form.format(**operands, part=part, d=draw.choice([0, 1, -1]), n=draw.randint(1, 3))
        line, grown = (line, names) if is_update else (f"t{len(names)} = {line}", [*names, f"t{len(names)}"])
        try:
            outcome(function_of([*lines, line], grown), seed, "cpu")
        except (RuntimeError, IndexError):
            continue
        lines, names = [*lines, line], grown
    return lines, [names[-1], *draw.sample(names, draw.randint(0, 2))]


@pytest.mark.parametrize("seed", range(FIRST, FIRST + EXAMPLES))
def test_a_random_program_agrees_with_eager(device, seed):
    lines, results = draw_program(seed)
    print(*lines, results, sep="\n")
    function, is_dynamic = function_of(lines, results), seed % 5 == 0
    wanted = outcome(function, seed, device)
    found = disagreement(compiled(function, dynamic=is_dynamic)[0], seed, device, wanted)
    if found and disagreement(torch.compile(function, backend="aot_eager", dynamic=is_dynamic), seed, device, wanted):
        # AOTAutograd refuses some programs, and gives a meaning of its own to writes to elements that share memory.
        pytest.skip(f"PyTorch's own tracing changes program {seed}: {found!r}"[:200])
    if found:
        raise found
