"""Random programs of views, copies and updates leave every array as NumPy does."""

import os
import random

import numpy as np
import pytest

from tests.frontend.engines import assert_agrees

EXAMPLES = int(os.environ.get("AUTOFUSE_TEST_EXAMPLES", 60))
UNARY = [
    "{}.T", "{}.reshape(-1)", "{}.ravel()", "{}.ravel('F')", "{}.flatten()", "{}.copy()", "np.copy({})", "{} + 1",
    "np.flip({})", "{}[None]", "{}.squeeze()", "np.ascontiguousarray({})", "np.asfortranarray({})", "np.array({})",
    "{0}.reshape({0}.shape[::-1])", "np.swapaxes({}, 0, -1)", "np.roll({}, 1, -1)", "{}.sum(0)", "np.pad({}, 1)",
    "np.concatenate([{0}, {0}], -1)", "np.stack([{0}, {0}], -1)", "np.where({0} > 3, {0}, 0)", "np.zeros_like({})",
    "{0} + {0}.max(-1, keepdims=True)", "{}.astype(int)", "np.repeat({}, 2, 0)", "{}.cumsum(-1)", "np.tril({})",
    "np.take({}, [0, -1], -1)", "np.clip({}, 2, 9)", "np.broadcast_to({0}, (2, *{0}.shape))", "{}.argmax(0)",
]  # fmt: skip


def _item(rng):
    bounds = [rng.choice(["", "", "", "0", "1", "2", "-1", "-2", "9"]) for _ in range(2)]
    piece = ":".join([*bounds, rng.choice(["", "", "", "2", "-1", "-2"])])
    return rng.choice([piece] * 5 + [":", "0", "-1", "1", "None", "...", "[0, -1]", "[[0], [0]]"])


def _statement(rng, names):
    a, b = rng.choices(names, k=2)
    first, second = (", ".join(_item(rng) for _ in range(rng.randint(1, 3))) for _ in range(2))
    return rng.choice(
        [
            *[f"v{len(names)} = {rng.choice(UNARY).format(a)}"] * 3,
            *[f"v{len(names)} = {a}[{first}]"] * 2,
            f"{a} += 1",
            f"{a} -= {b}",
            f"{a}[{first}] = {b}[{second}]",
            f"{a}[{first}] += {b}[{first}]",
            f"{a}[{first}] = -7",
            f"{a}[{a} % 2 == 0] *= 3",
            f"np.add({b}, 2, out={a})",
        ]
    )


def _arguments(shape, order):
    x = np.array(np.arange(np.prod(shape)).reshape(shape), order=order)
    return [x, np.arange(shape[-1] * 2)[::2]]


def _function(lines, names):
    namespace = {"__name__": "program", "np": np}
    exec("\n ".join(["def program(v0, v1):", *lines, f"return [v + 0 for v in ({', '.join(names)})]"]), namespace)
    return namespace["program"]


def program(seed):
    """Keeps the drawn statements that NumPy accepts."""
    rng, lines, names = random.Random(seed), [], ["v0", "v1"]
    while len(lines) < 9:
        line = _statement(rng, names)
        defined = [*names, f"v{len(names)}"] if line.startswith(f"v{len(names)} ") else names
        try:
            _function([*lines, line], defined)(*_arguments((3, 4, 3), "C"))
        except (ValueError, IndexError, TypeError):
            continue
        lines, names = [*lines, line], defined
    return lines, names


@pytest.mark.parametrize("seed", range(100, 100 + EXAMPLES))
def test_a_random_program_agrees_with_numpy(seed):
    lines, names = program(seed)
    print(*lines, sep="\n")
    layouts = [((3, 4, 3), "C"), ((3, 4, 3), "F"), ((4, 2, 5), "C"), ((1, 3, 1), "C")]
    assert assert_agrees(_function(lines, names), *(lambda layout=layout: _arguments(*layout) for layout in layouts))
