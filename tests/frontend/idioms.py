"""Reads the one-line functions of idioms/*.txt, and makes their arguments.

A line is a function's body, and its last expression is the result. The names of ARGUMENTS in it are its parameters.
"""

import ast
import copy
import functools
import itertools
import math
import operator
from pathlib import Path

import numpy as np
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

# (rows, columns, order). One traced function sees them all, so a missing guard shows as a wrong answer.
SHAPES = [(4, 6, "C"), (5, 3, "F"), (1, 1, "C"), (6, 6, "C"), (3, 8, "C"), (1, 4, "C"), (0, 4, "C"), (2, 0, "C")]
LIBRARIES = {
    "np": np,
    "special": scipy.special,
    "windows": sliding_window_view,
    **{module.__name__: module for module in (copy, functools, itertools, math, operator)},
}


def _reals(rng, shape, dtype=np.float32):
    """Sixteenths are exact in every float type, so that no comparison depends on the precision."""
    return (rng.integers(-40, 41, shape) / 16).astype(dtype)


def _with_holes(rng, shape):
    return np.where(
        rng.random(shape) < 0.3, rng.choice([np.nan, np.inf, -np.inf, -0.0], shape), _reals(rng, shape, float)
    )


ARGUMENTS = {
    "x": lambda rng, r, c: _reals(rng, (r, c)),
    "y": lambda rng, r, c: _reals(rng, (r, c)),
    "xt": lambda rng, r, c: _reals(rng, (c, r)),
    "d": lambda rng, r, c: _reals(rng, (r, c), np.float64),
    "h": lambda rng, r, c: _reals(rng, (r, c), np.float16),
    "p": lambda rng, r, c: abs(_reals(rng, (r, c))) + 0.25,  # positive
    "odd": lambda rng, r, c: _with_holes(rng, (r, c)),  # with NaN, infinities and -0.0
    "t": lambda rng, r, c: _reals(rng, (2, r, c)),
    "v": lambda rng, r, c: _reals(rng, c),
    "w": lambda rng, r, c: _reals(rng, r),
    "z": lambda rng, r, c: np.asarray(_reals(rng, ())),
    "i": lambda rng, r, c: rng.integers(-9, 10, (r, c), np.int32),
    "j": lambda rng, r, c: rng.integers(1, 5, (r, c), np.int64),
    "u": lambda rng, r, c: rng.integers(0, 256, (r, c), np.uint8),
    "m": lambda rng, r, c: rng.random((r, c)) < 0.5,
    "rows": lambda rng, r, c: rng.integers(-r, max(r, 1), 5 if r else 0),  # indices of rows, with repeats
    "labels": lambda rng, r, c: rng.integers(0, max(c, 1), r),  # the index of a column for each row
    "s": lambda rng, r, c: [0.5, -1.25, 2.0, 0.0][(r + c // 2) % 4],
    "n": lambda rng, r, c: [2, -1, 3, 0, 1][(r + c) % 5],
    "f": lambda rng, r, c: np.float32(r + 0.5),
}


def lines_of(name):
    lines = (Path(__file__).with_name("idioms") / f"{name}.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def function_of(line):
    """The function, and a maker of its arguments for each of SHAPES."""
    *statements, result = body = ast.parse(line).body
    used = {node.id for statement in body for node in ast.walk(statement) if isinstance(node, ast.Name)}
    names = [name for name in ARGUMENTS if name in used]
    text = "; ".join([*map(ast.unparse, statements), ("return " * isinstance(result, ast.Expr)) + ast.unparse(result)])
    namespace = {"__name__": "idiom", **LIBRARIES}
    exec(f"def idiom({', '.join(names)}): {text}", namespace)
    return namespace["idiom"], [functools.partial(_arguments, names, *shape) for shape in SHAPES]


def _arguments(names, rows, columns, order):
    rng = np.random.default_rng([rows, columns])
    values = (ARGUMENTS[name](rng, rows, columns) for name in names)
    return [np.array(value, order=order) if isinstance(value, np.ndarray) else value for value in values]
