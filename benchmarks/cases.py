"""Every case that the benchmarks can run, in named groups."""

import math
from dataclasses import replace

import numpy as np

from benchmarks import unseen
from benchmarks.suite import BY_NAME, CASES, HARD, Case, Input, array_fns

ROW_LENGTHS = (8, 21, 64, 197, 768, 1025, 4096, 12289, 32768, 50257, 131072, 262143, 262144)
SWEEP_BYTES = 256 * 10**6
CPU_BYTES = 64 * 2**20


def row_case(function, dtype: str, length: int) -> Case:
    vectors = [Input((length,), dtype)] * (function.__code__.co_argcount - 1)
    rows = SWEEP_BYTES // (length * (4 if dtype == "float32" else 2))
    return Case(
        f"{function.__name__}_{dtype}_{length}", function, lambda b: [Input((b, length), dtype), *vectors], rows
    )


def for_cpu(case: Case) -> Case:
    """In float32, with a batch that keeps the inputs within CPU_BYTES where it can."""

    def inputs(batch: int) -> list[Input]:
        return [replace(spec, dtype="float32") if "float16" in spec.dtype else spec for spec in case.inputs(batch)]

    full = sum(math.prod(spec.shape) * np.dtype(spec.dtype).itemsize for spec in inputs(case.batch))
    return replace(case, inputs=inputs, batch=max(min(case.batch, case.batch * CPU_BYTES // full), 1))


GROUPS = {
    "suite": CASES,
    "hard": [BY_NAME[name] for name in HARD],
    "unseen": unseen.LARGE,
    "unseen_small": unseen.SMALL,
    "rows": [
        row_case(function, dtype, length)
        for function in (array_fns.softmax, array_fns.layer_norm)
        for dtype in ("float32", "bfloat16")
        for length in ROW_LENGTHS
    ],
}
ALL = {case.name: case for group in GROUPS.values() for case in group}


def select(names: list[str]) -> list[Case]:
    """The cases with these names, or in the groups with these names.

    `name@1024` is a case with another batch extent, and `name@cpu` its version for the CPU.
    """
    chosen = {}
    for name in names:
        base, _, batch = name.partition("@")
        if name in GROUPS:
            chosen |= {case.name: case for case in GROUPS[name]}
        elif base in ALL:
            case = replace(ALL[base], name=name)
            chosen[name] = for_cpu(case) if batch == "cpu" else replace(case, batch=int(batch or case.batch))
        else:
            raise SystemExit(f"There is no case {name!r}. The groups are {', '.join(GROUPS)}; see benchmarks/cases.py.")
    return list(chosen.values())
