"""Shrunken trials that once failed."""

from tests.fuzz.arguments import Argument
from tests.fuzz.functions import Function
from tests.fuzz.reference import Line
from tests.fuzz.trials import Trial

RIGHT = {
    "a cut inside a cut keeps producers first": Trial(
        Function(
            (Argument("float64", (3, 96)),),
            (
                Line("t0", "sum", "t0 = x0.mean(axis=1, keepdims=True)"),
                Line("t1", "arithmetic", "t1 = x0 - t0"),
                Line("t2", "sum", "t2 = t1.mean(axis=0, keepdims=True)"),
                Line("t3", "variance", "t3 = t1.var(axis=0, keepdims=True)"),
                Line("t4", "move", "t4 = t3.reshape(1, 8, -1)"),
                Line("t5", "move", "t5 = t1.reshape(3, -1, 32)"),
            ),
            ("t4", "t5", "t2"),
        ),
        "small gpu",
        choices={},
    ),
    "an index in a masked lane is not checked": Trial(
        Function(
            (Argument("int32", (5, 5)), Argument("int64", (21, 5), below=5)),
            (Line("t0", "move", "t0 = np.take_along_axis(x0, x1, axis=0)"), Line("t1", "move", "t1 = t0[1:-1, 4:]")),
            ("t1",),
        ),
        "turing",
        steps=(("split", ("i", 4), 0), ("compute_at", ("x1", None), 0)),
    ),
    "the default for an overlapping transpose": Trial(
        Function(
            (
                Argument("bfloat16", (126, 4, 1, 2)),
                Argument("bfloat16", (126, 4, 1, 2), order=(3, 0, 1, 2), gaps=(1, -1, -1, 0), offset=4),
                Argument("bfloat16", (1, 4, 2, 2)),
            ),
            (
                Line("t2", "move", "t2 = x1"),
                Line("t5", "move", "t5 = t2"),
                Line("t6", "move", "t6 = t5.transpose([2, 1, 0, 3])"),
            ),
            ("t6",),
        ),
        "small gpu",
        choices={},
    ),
    "an extent that works out to 1 broadcasts": Trial(
        Function(
            (Argument("int64", (2, 3, 1)), Argument("int64", (3, 1))),
            (
                Line("t0", "arithmetic", "t0 = x0[..., None, :] - x1"),
                Line("t1", "cast", "t1 = t0.astype('float32')"),
                Line("t2", "variance", "t2 = t1.var(axis=(0, 1), keepdims=False)"),
                Line("t3", "move", "t3 = t2.reshape(*t2.shape[:0], -1, 3, *t2.shape[2:])"),
                Line("t4", "arithmetic", "t4 = t3 + t2"),
            ),
            ("t4",),
        ),
        "turing",
    ),
    "cutting ends at a reduction over a unit axis": Trial(
        Function(
            (Argument("float64", (64, 1)), Argument("int64", (33,), order=(0,), below=64)),
            (
                Line("t0", "move", "t0 = x0"),
                Line("t1", "cast", "t1 = t0.astype('int32')"),
                Line("t2", "move", "t2 = t1"),
                Line("t3", "jump", "t3 = t2.prod(axis=(1,), keepdims=True)"),
                Line("t4", "extremum", "t4 = t3.max(axis=(0,), keepdims=True)"),
            ),
            ("t4",),
        ),
        "cpu",
        choices={},
    ),
}
