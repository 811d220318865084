"""Random NumPy functions. Each is kept as source text, so that a failure reads like a user's report."""

import contextlib
import math
import warnings
from dataclasses import dataclass, replace

import numpy as np

from tests.fuzz.arguments import Argument, draw_argument
from tests.fuzz.reference import NAMESPACE, Line, Tensor, Unstable, evaluate, is_float

FLOATS = ("float32", "float32", "float32", "bfloat16", "float16", "float64")
DTYPES = (*FLOATS, *FLOATS, "int32", "int64", "int8", "uint8", "int16", "bool")
SHORT = (4, 8, 3, 2, 1, 5, 7, 12, 16, 21, 24, 32, 33)
LONG = (64, 128, 96, 100, 256, 257, 512, 1000, 1024, 2048, 4099, 8192, 20001, 32768)


@dataclass(frozen=True)
class Function:
    """Returns `results`. With `update`, an (argument, tensor) pair, it also overwrites that argument."""

    arguments: tuple[Argument, ...]
    lines: tuple[Line, ...]
    results: tuple[str, ...]
    update: tuple[str, str] | None = None

    @property
    def source(self):
        # The copy keeps a result from being a view, which no kernel would compute.
        body = [
            *(line.code for line in self.lines),
            f"results = {', '.join(f'{name}.copy()' for name in self.results)},",
        ]
        body += ["{}[...] = {}".format(*self.update)] if self.update else []
        parameters = ", ".join(f"x{number}" for number in range(len(self.arguments)))
        return "\n    ".join([f"def function({parameters}):", *body, "return results"])

    def compiled(self):
        scope = dict(NAMESPACE)
        exec(self.source, scope)
        return scope["function"]

    def make_arguments(self):
        return [argument.make(seed) for seed, argument in enumerate(self.arguments)]

    def expected(self):
        """Each result by name, and then the updated argument. Raises Unstable."""
        tensors = {f"x{number}": Tensor.of(array) for number, array in enumerate(self.make_arguments())}
        for line in self.lines:
            tensors[line.name] = evaluate(line, tensors)
        return [(name, tensors[name]) for name in (*self.results, *(self.update or ())[1:])]

    def with_arguments(self, arguments):
        """None unless the function is well-formed and stable for these too."""
        function = replace(self, arguments=tuple(arguments))
        with contextlib.suppress(Unstable, ValueError, IndexError, TypeError), warnings.catch_warnings(action="ignore"):
            last, target = function.expected()[-1][1], function.arguments[0]
            if not self.update or (last.shape == target.shape and target.is_writable):
                return function
        return None

    def resized(self, old, new):
        return self.with_arguments(
            replace(a, shape=tuple(new if n == old else n for n in a.shape), below=new if a.below == old else a.below)
            for a in self.arguments
        )


class _Writer:
    """Each `write_` method adds lines that use the tensor `x`, or raises if they would not suit it."""

    def __init__(self, random, most):
        self.random, self.most = random, most
        self.arguments, self.lines, self.tensors = [], [], {}

    def argument(self, dtype, shape, below=None):
        number = len(self.arguments)
        self.arguments.append(draw_argument(self.random, dtype, shape, below))
        self.tensors[f"x{number}"] = Tensor.of(self.arguments[-1].make(number))
        return f"x{number}"

    def add(self, rule, expression, then=""):
        name = f"t{len(self.lines)}"
        line = Line(name, rule, f"{name} = {expression}" + (f"; {name}{then}" if then else ""))
        tensor = evaluate(line, self.tensors)
        if tensor.value.size > 3 * self.most or tensor.value.ndim > 5 or (not tensor.value.size and self.chance(0.9)):
            raise Unstable
        self.lines.append(line)
        self.tensors[name] = tensor
        return name

    def chance(self, probability):
        return self.random.random() >= 1 - probability

    def shape(self, x):
        return self.tensors[x].shape

    def axis(self, x):
        if not self.shape(x):
            raise Unstable
        return len(self.shape(x)) - 1 - self.random.randrange(len(self.shape(x)))

    def axes(self, x):
        return tuple(sorted({self.axis(x) for _ in range(self.random.choice([1, 1, 1, 2, 3]))}))

    def is_float(self, x):
        return is_float(self.tensors[x].dtype)

    def cast(self, x, dtype):
        if self.tensors[x].dtype == dtype:
            return x
        return self.add("cast", f"{x}.astype({'bfloat16' if dtype == 'bfloat16' else repr(dtype)})")

    def floating(self, x):
        return x if self.is_float(x) else self.cast(x, "float32")

    def partner(self, x, shape=None):
        """A tensor of x's dtype that has `shape`, or else that broadcasts with x."""
        dtype, fitting = self.tensors[x].dtype.name, []
        for name, tensor in self.tensors.items():
            with contextlib.suppress(ValueError):
                size = math.prod(shape or np.broadcast_shapes(tensor.shape, self.shape(x)))
                if name != x and shape in (None, tensor.shape) and size <= 3 * self.most:
                    fitting.append(name)
        if fitting and self.chance(0.65):
            return self.cast(self.random.choice(fitting), dtype)
        if shape is None:
            shape = [1 if self.chance(0.3) else extent for extent in self.shape(x)][self.chance(0.2) :]
        return self.argument(dtype, shape)

    def subscript(self, x):
        parts = [":"] * len(self.shape(x))
        for axis in self.axes(x):
            half = f"{x}.shape[{axis}] // 2"
            options = ["1:", ":-1", "::-1", "::2", "1:-1", f":{half}", f"{half}:", "1::3", "4:", "-2::-2", "0", "-1"]
            parts[axis] = self.random.choice(options)
        return f"[{', '.join(parts)}, ...]"

    def write_unary(self, x):
        options = [("arithmetic", form) for form in ("-{}", "abs({})", "{} * 2", "{} + 1", "np.maximum({}, 0)")]
        options += [("jump", form) for form in ("{} > 0", "np.floor({})", "np.sign({})", "{} // 2", "np.rint({})")]
        if self.is_float(x):
            options += [("smooth", form) for form in ("np.exp({})", "np.tanh({})", "{} * 0.3", "{} / 3", "np.sin({})")]
            options += [("smooth", form) for form in ("1 / (1 + np.exp(-{}))", "{} ** 3")]
            options += [("pole", form) for form in ("np.sqrt({})", "np.log({})", "1 / {}", "1 / np.sqrt({})")]
        rule, form = self.random.choice(options)
        self.add(rule, form.format(x))

    def write_binary(self, x):
        options = [("arithmetic", form) for form in ("{} + {}", "{} * {}", "{} - {}", "np.maximum({}, {})")] * 2
        options += [("jump", "{} < {}"), ("pole", "{} / {}") if self.is_float(x) else ("jump", "{} % {}")]
        rule, form = self.random.choice(options)
        self.add(rule, form.format(x, self.partner(x)))

    def write_outer(self, x):
        other = self.argument(self.tensors[x].dtype.name, [self.random.choice(SHORT), *self.shape(x)[-1:]])
        self.add("arithmetic", f"{self.add('move', f'{x}[..., None, :]')} - {other}")

    def write_where(self, x):
        axis = self.axis(x)
        position = f"np.arange({x}.shape[{axis}])[(..., *[None] * {len(self.shape(x)) - 1 - axis})] % 3 > 0"
        condition = self.argument("bool", self.shape(x)) if self.chance(0.5) else position
        self.add("move", f"np.where({condition}, {x}, {self.partner(x)})")

    def write_mask(self, x):
        """Positions compared with data, as for padding or a target class."""
        limits = self.argument(self.random.choice(["int64", "int32"]), (*self.shape(x)[:-1], 1), self.shape(x)[-1])
        condition = self.add("jump", f"np.arange({self.shape(x)[-1]}) {self.random.choice(['<', '==', '>='])} {limits}")
        self.add("move", f"np.where({condition}, {x}, {self.partner(x)})")

    def write_cast(self, x):
        self.cast(x, self.random.choice(DTYPES))

    def write_reduction(self, x):
        kind = self.random.choice(["sum", "max", "mean", "argmax", "sum", "min", "var", "argmin", "any", "all", "prod"])
        rule = {"sum": "sum", "mean": "sum", "max": "extremum", "min": "extremum", "var": "variance"}.get(kind, "jump")
        axes = self.random.choice([self.axis(x), self.axis(x), None]) if "arg" in kind else self.axes(x)
        if kind in ("mean", "var"):
            x = self.floating(x)
        elif kind == "prod":  # odd integers, whose product wraps around and never reaches zero
            x = self.add("jump", f"{self.cast(x, 'int32')} | 1")
        self.add(rule, f"{x}.{kind}(axis={axes}, keepdims={self.chance(0.6)})")

    def write_softmax(self, x):
        x, over = self.floating(x), f"(axis={self.axes(x)}, keepdims=True)"
        shifted = self.add("arithmetic", f"{x} - {self.add('extremum', f'{x}.max{over}')}")
        powers = self.add("smooth", f"np.exp({shifted})")
        self.add("pole", f"{powers} / {self.add('sum', f'{powers}.sum{over}')}")

    def write_normalization(self, x):
        x, over = self.floating(x), f"(axis={self.axes(x)}, keepdims=True)"
        centred = self.add("arithmetic", f"{x} - {self.add('sum', f'{x}.mean{over}')}")
        spread = self.add("smooth", f"np.sqrt({self.add('variance', f'{x}.var{over}')} + 1)")
        self.add("pole", f"{centred} / {spread}")

    def write_transposition(self, x):
        rank = len(self.shape(x))
        moved = self.add("move", f"{x}.transpose({self.random.sample(range(rank), rank)})")
        if self.shape(moved) == self.shape(x):
            self.add("arithmetic", f"{x} + {moved}")
        elif self.chance(0.3):
            self.add("move", f"{moved}.reshape({self.random.choice(['-1', f'{x}.shape', f'len({moved}), -1'])})")

    def write_reshape(self, x):
        axis, factor = self.axis(x), self.random.choice([2, 4, 3, 8, 32])
        middle, after = self.random.choice(
            [("-1", 2), (f"-1, {factor}", 1), (f"{factor}, -1", 1), (f"-1, {factor}", 2)]
        )
        reshaped = self.add("move", f"{x}.reshape(*{x}.shape[:{axis}], {middle}, *{x}.shape[{axis + after}:])")
        if self.chance(0.4):
            self.random.choice([self.write_softmax, self.write_normalization, self.write_binary])(reshaped)
            self.add("move", f"{self.lines[-1].name}.reshape({x}.shape)")

    def write_slice(self, x):
        self.add("move", f"{x}{self.subscript(x)}")

    def write_stencil(self, x):
        for axis in self.axes(x):
            first, second = (self.add("move", f"{x}[{':, ' * axis}{part}]") for part in ("1:", ":-1"))
            x = self.add("arithmetic", f"{first} + {second}")

    def write_boundaries(self, x):
        """A stencil with rules of its own at the edges, which splits loops into regions."""
        lead = ":, " * (axis := self.axis(x))
        first, last, left, right = (self.add("move", f"{x}[{lead}{part}]") for part in (":1", "-1:", ":-2", "2:"))
        inner = self.add("arithmetic", f"{left} * {right}")
        if self.chance(0.5):
            self.add("move", f"np.concatenate([{last}, {inner}, {first}], axis={axis})")
        else:
            self.add("move", f"{x}.copy()", then=f"[{lead}1:-1] = {inner}")

    def write_pad(self, x):
        widths = [self.random.choice([(0, 0), (1, 1), (0, 3), (4, 0), (0, 0)]) for _ in self.shape(x)]
        mode = self.random.choice(["constant_values=0", "constant_values=1", "mode='edge'", "mode='reflect'"])
        self.add("move", f"np.pad({x}, {widths}, {mode})")

    def write_concatenation(self, x):
        axis, shape = self.axis(x), list(self.shape(x))
        shape[axis] = self.random.choice([shape[axis], *SHORT])
        parts = [x, self.partner(x, tuple(shape)), x][: 2 + self.chance(0.2)]
        self.add("move", f"np.concatenate([{', '.join(self.random.sample(parts, len(parts)))}], axis={axis})")

    def write_rearrangement(self, x):
        form = self.random.choice(["np.roll({}, 3, {})", "np.repeat({}, 2, {})", "np.stack([{0}, {0}[::-1]], {1})"])
        self.add("move", form.format(x, self.axis(x)))

    def write_assignment(self, x):
        subscript = self.subscript(x)
        part = self.add("move", f"{x}{subscript}")
        self.add("move", f"{x}.copy()", then=f"{subscript} = {self.partner(x, self.shape(part))}")

    def write_gather(self, x):
        axis, shape, dtype = self.axis(x), list(self.shape(x)), self.random.choice(["int64", "int32"])
        below, shape[axis] = shape[axis], self.random.choice(SHORT)
        function, shape = self.random.choice([("take", shape[axis : axis + 1]), ("take_along_axis", shape)])
        self.add("move", f"np.{function}({x}, {self.argument(dtype, shape, below)}, axis={axis})")

    def write_product(self, x):
        """A small matrix product: one reduction over a broadcast."""
        x = self.floating(x)
        other = self.argument(self.tensors[x].dtype.name, [self.shape(x)[-1], self.random.choice(SHORT)])
        terms = self.add("arithmetic", f"{self.add('move', f'{x}[..., None]')} * {other}")
        self.add("sum", f"{terms}.sum(axis=-2)")

    def write_scan(self, x):
        self.add("sum", f"np.cumsum({x}, axis={self.axis(x)})")

    def write_gradient(self, x):
        """Reductions along and across one axis, as in a normalization's backward pass."""
        x = self.floating(x)
        y = self.add("arithmetic", f"{x} * {self.partner(x, self.shape(x))}")
        along = self.axes(y)
        self.add("sum", f"{y}.sum(axis={tuple(axis for axis in range(len(self.shape(y))) if axis not in along)})")
        self.add("arithmetic", f"{x} - {self.add('sum', f'{y}.mean(axis={along}, keepdims=True)')}")

    def write_unit_axis(self, x):
        """An axis that has size 1 only by arithmetic, and then broadcasts."""
        axis, shape = self.axis(x), self.shape(x)
        part = self.random.choice([f"{shape[axis] - 1}:", ":1", f"::{shape[axis]}", "-1:"])
        row = self.add("move", f"{x}[{':, ' * axis}{part}]")
        self.add("arithmetic", f"{x} + {row}")

    def write_rotation(self, x):
        axis = self.axis(x)
        half = f"{x}.shape[{axis}] // 2"
        low, high = (self.add("move", f"{x}[{':, ' * axis}{part}]") for part in (f":{half}", f"{half}:"))
        self.add("arithmetic", f"{x} * {self.add('move', f'np.concatenate([{high}, {low}], axis={axis})')}")

    def write_tiling(self, x):
        form = self.random.choice(
            ["np.tile({}, (2, 1))", "np.tile({}, 3)", "np.diagonal({}, 1, -2, -1)", "np.triu({})"]
        )
        self.add("move", form.format(x))


WEIGHTS = {
    "unary": 3,
    "binary": 5,
    "reduction": 5,
    "softmax": 2,
    "normalization": 2,
    "reshape": 2,
    "slice": 2,
    "boundaries": 2,
}
KINDS = [name for name in vars(_Writer) if name.startswith("write_") for _ in range(WEIGHTS.get(name[6:], 1))]


def draw_shape(random, most):
    shape = [random.choice(SHORT) for _ in range(random.choice([2, 1, 2, 2, 3, 3, 4]))]
    for _ in range(random.choice([0, 1, 1, 2])):
        shape[-1 - random.randrange(len(shape))] = random.choice(LONG)
    while math.prod(shape) > most:
        axis = random.choice([axis for axis, extent in enumerate(shape) if extent > 1])
        shape[axis] = (shape[axis] + 1) // 2
    return shape


def draw_function(random, most=20_000):
    """A function of a few operations, whose first argument has at most `most` elements."""
    writer = _Writer(random, most)
    newest = writer.argument(random.choice(DTYPES), draw_shape(random, most))
    for _ in range(random.randint(1, 7) if random.random() > 0.03 else 40):
        before = list(writer.arguments), list(writer.lines), dict(writer.tensors)
        try:
            getattr(writer, random.choice(KINDS))(random.choice([*writer.tensors]) if writer.chance(0.25) else newest)
        except (Unstable, ValueError, TypeError, IndexError):
            writer.arguments, writer.lines, writer.tensors = before
        newest = writer.lines[-1].name if writer.lines else newest
    used = {name for line in writer.lines for name in line.operands}
    results = [line.name for line in writer.lines if line.name not in used or writer.chance(0.08)] or [newest]
    target, source = writer.tensors["x0"], writer.tensors[newest]
    fits = (
        writer.lines
        and writer.arguments[0].is_writable
        and (target.dtype, target.shape) == (source.dtype, source.shape)
    )
    update = ("x0", newest) if fits and writer.chance(0.4) else None
    return Function(tuple(writer.arguments), tuple(writer.lines), tuple(results), update)
