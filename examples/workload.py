"""Three functions to tune: `autofuse tune examples/workload.py`. Then run this file to call them."""

import numpy as np

import autofuse as af

tokens = af.Dim("tokens", sizes=[2048])  # list more sizes to tune each; the sizes between borrow the nearest


@af.workload(af.spec((tokens, 1000), "float32"))
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@af.workload(af.spec((tokens, 1024), "float32"), af.spec((tokens, 1024), "float32"), af.spec((1024,), "float32"))
def add_rms_norm(x, residual, weight, eps=1e-6):
    total = x + residual
    return total * weight / np.sqrt(np.mean(total * total, axis=-1, keepdims=True) + eps), total


@af.workload(af.spec((1536, 1536), "float32"))
def heat_step(u):
    centre = u[1:-1, 1:-1]
    return centre + 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)


if __name__ == "__main__":
    scores = np.random.default_rng(0).standard_normal((2048, 1000), dtype=np.float32)
    print("each row sums to", softmax(scores).sum(axis=-1)[:3])
    print("the schedule is", softmax.lookup(scores).origin)
