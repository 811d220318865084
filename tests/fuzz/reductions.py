"""Every reducer, combined at every level of a GPU, along rows and along columns."""

import itertools
from dataclasses import replace

from tests.fuzz.arguments import Argument
from tests.fuzz.functions import Function
from tests.fuzz.reference import Line
from tests.fuzz.trials import Trial

# The dtype, and the lines as (rule, expression). The last two are dependent pairs that merge into one pass.
REDUCERS = {
    "sum": ("float64", [("sum", "x0.sum{}")]),
    "prod": ("int32", [("jump", "x0 | 1"), ("jump", "t0.prod{}")]),
    "max": ("bfloat16", [("extremum", "x0.max{}")]),
    "min": ("int8", [("jump", "x0.min{}")]),
    "any": ("bool", [("jump", "x0.any{}")]),
    "argmax": ("float16", [("jump", "x0.argmax{}")]),
    "argmin": ("int64", [("jump", "x0.argmin{}")]),
    "variance": ("float32", [("variance", "x0.var{}")]),
    "exponentials": (
        "float32",
        [("extremum", "x0.max{}"), ("arithmetic", "x0 - t0"), ("smooth", "np.exp(t1)"), ("sum", "t2.sum{}")],
    ),
}
# Threads along the reduced axis, threads along the kept axis, blocks in a cluster, and partial results in memory.
LEVELS = {
    "lanes": (8, 4, 1, 1),
    "warps": (128, 1, 1, 1),
    "odd_block": (21, 3, 1, 1),
    "cluster": (32, 2, 4, 1),
    "grid": (64, 1, 1, 3),
}
NAMES = ["-".join(parts) for parts in itertools.product(REDUCERS, LEVELS, ["rows", "columns"])]


def reduction_trial(name):
    reducer, level, direction = name.split("-")
    (dtype, lines), is_rows = REDUCERS[reducer], direction == "rows"
    over = f"(axis={int(is_rows)}, keepdims=True)"
    lines = tuple(Line(f"t{n}", rule, f"t{n} = {code.format(over)}") for n, (rule, code) in enumerate(lines))
    function = Function((Argument(dtype, (7, 1003) if is_rows else (1003, 7)),), lines, (lines[-1].name,))
    trial = Trial(function, "h100")
    s, (along, across, cluster, partials) = trial.schedule(), LEVELS[level]
    if len(s.reductions()) > 1:
        s.merge_reductions(s.reductions()[-1])
    kept, reduced = s.loops()
    rows, row = s.split(kept, across)
    rest, lane = s.split(reduced, along)
    for loop in (row, lane) if is_rows else (lane, row):
        s.bind(loop, "thread")
    s.reorder(*((row, lane) if is_rows else (lane, row)))
    s.bind(rows, "grid")
    if cluster > 1:
        s.bind(s.split(rest, cluster)[1], "cluster")
    if partials > 1:
        part = s.split(rest, partials)[1]
        s.rfactor(s.reductions(), part, "global")
        s.bind(part, "grid")
    return replace(trial, steps=tuple(map(tuple, s.steps)))
