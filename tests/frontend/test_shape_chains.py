"""Random chains of reshape, slice, pad and concatenate are right at every size that their traces are reused for."""

import os
import random

import numpy as np
import pytest

from tests.frontend.engines import assert_agrees

EXAMPLES = int(os.environ.get("AUTOFUSE_TEST_EXAMPLES", 30))
NUMBERS = [
    "0", "1", "2", "3", "-1", "-2", "k", "-k", "k - 2", "len(x)", "x.shape[1] // 2", "len(x) - 3", "x.size % 3",
    "len(y) // -2", "min(len(x), 2)", "k * len(y)", "len(y) % (k + 3)", "(len(x) + 1) // 2",
]  # fmt: skip
LINKS = [
    "x[{}:{}]", "x[:, {}:]", "x[:{}:2]", "x[:, {}:{}:-1]", "x[::-3]", "x.T", "x + 1", "x[{}][None]",
    "x.reshape(x.shape[::-1])", "x.reshape(1, x.size)", "x.ravel()[: x.size // 2 * 2].reshape(x.size // 2, 2)",
    "np.pad(x, ((abs({}), 0), (1, abs({}))), constant_values=-1)", "np.pad(x, ((0, 0), (0, -x.shape[1] % 4)))",
    "np.pad(x, abs({}), 'reflect')", "np.concatenate([x, x[{}:]])", "np.concatenate([x[:, :{}], -x], 1)",
    "np.roll(x, {}, 1)", "np.tile(x, (1, 2))", "np.repeat(x, abs({}), 0)", "np.array_split(x, 3, 1)[1]",
    "x - x.sum(0, keepdims=True)", "x + y[:1, :1]", "np.tril(x, {})", "x * np.arange({}, 99)[: x.shape[1]]",
]  # fmt: skip


def chain(seed):
    rng = random.Random(seed)
    links = [rng.choice(LINKS).format(*rng.choices(NUMBERS, k=2)) for _ in range(4)]
    text = "\n ".join(["def chain(x, k):", "y = x", *(f"x = {link}" for link in links), "return x, x.shape"])
    namespace = {"__name__": "chain", "np": np}
    exec(text, namespace)
    calls = [(rng.randrange(8), rng.randrange(8), rng.randrange(-2, 5)) for _ in range(16)]
    return text, namespace["chain"], [lambda r=r, c=c, k=k: (np.arange(r * c).reshape(r, c), k) for r, c, k in calls]


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_a_random_chain_agrees_with_numpy(seed):
    text, function, makers = chain(seed)
    print(text)
    assert_agrees(function, *makers)
