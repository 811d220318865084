"""What a function reads outside its arguments is never stale, however it reaches it."""

import argparse
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import math
import sys
import threading
import types
import typing
from math import sqrt

import numpy
import numpy as np
import pytest
from numpy import arange, float32, zeros

import autofuse as af
from tests.frontend.engines import DEFAULT, Evaluated, assert_same

THIS = sys.modules[__name__]
SCALE = 2.0
TABLE = None
X = np.arange(12, dtype=np.float32).reshape(3, 4)


def follows(function, *changes, args=(X,), is_reused=True):
    """The traced function agrees with the plain one at first, and after each change."""
    traced = DEFAULT(function)
    for change in (lambda: None, *changes):
        change()
        for _ in range(2):
            assert_same(traced(*args), function(*args))
    if isinstance(traced, Evaluated) and is_reused:
        assert len(traced.traces) <= 2 + len(changes)


@pytest.fixture
def rebind(monkeypatch):
    return lambda name, value: lambda: monkeypatch.setattr(THIS, name, value, raising=False)


def scaled(x):
    return x * SCALE


def padded(x):
    result = np.zeros((len(x) + 1, *x.shape[1:]), x.dtype)
    result[1:] = scaled(x)
    return result


def test_a_global_may_change_its_value_and_its_type(rebind):
    values = [3.0, 3, True, np.float64(3), 0.0, -0.0, math.nan, np.ones(4), np.full((3, 1), 2), [1, 2, 3, 4]]
    follows(lambda x: 1 / (1 + scaled(x + 1)), *(rebind("SCALE", value) for value in values))


def test_a_helper_may_be_replaced(rebind):
    follows(padded, rebind("SCALE", 5), rebind("scaled", np.negative), rebind("scaled", lambda x: x + SCALE))


def test_a_builtin_may_be_shadowed(rebind):
    follows(lambda x: abs(-x), rebind("abs", np.exp))


def test_a_closure_may_be_rebound():
    factor, activation = 2, np.tanh

    def change():
        nonlocal factor, activation
        factor, activation = factor + 0.5, np.sin

    def inner(x):
        return activation(x) * factor

    follows(lambda x: [inner(row) + factor for row in x], change, change)


def test_an_array_may_be_changed_in_place_or_rebound(rebind):
    table = np.arange(4.0)
    rebind("TABLE", table)()
    changes = [lambda: table.fill(7), lambda: setattr(table, "shape", (4, 1, 1)), rebind("TABLE", np.float32([2]))]
    follows(lambda x: x * TABLE + TABLE.sum() + np.exp(TABLE)[0], *changes)


def test_an_array_that_decides_the_code_may_be_changed_in_place():
    options = np.array([2, 0])

    def function(x):
        return (x[: options[0]] if options[1] else -x) + float(np.median(options))

    follows(function, lambda: options.fill(1), lambda: options.fill(2))


def test_containers_may_be_changed_in_place():
    weights, config, axes = [1.0, 2.0], {"nested": {"bias": 1}}, {0}

    def function(x):
        total = sum(weight * x for weight in weights) + config["nested"]["bias"] + config.get("extra", 0)
        return total.sum(tuple(axes)), np.array([0] + weights + [1]), max(weights) * x, {**config["nested"]}["bias"] * x  # noqa: RUF005

    follows(
        function,
        lambda: weights.append(np.float64(5)),
        lambda: config["nested"].update(bias=-1),
        lambda: config.update(extra=np.ones(4)),
        lambda: axes.add(1),
    )


def test_containers_serve_as_arguments_of_numpy():
    order, options, shape = [2, 0], {"axis": 0}, [4, 3]

    def function(x):
        return x[order], x.sum(**options), x.reshape(shape), x.reshape(*shape), np.exp(order), x[:2, 0] * order

    follows(function, order.reverse, lambda: options.update(axis=1, keepdims=True), shape.reverse)


@dataclasses.dataclass
class Config:
    eps: float = 1.0


class Slotted:
    __slots__ = ("eps",)


class Attributes(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


@pytest.mark.parametrize(
    "make",
    [
        Config,
        Slotted,
        Attributes,
        types.SimpleNamespace,
        argparse.Namespace,
        lambda: types.ModuleType("settings"),
        lambda: type("Settings", (), {}),
        lambda: lambda: None,
        threading.local,
    ],
)
def test_an_attribute_may_be_rebound(make):
    config = make()
    config.eps = 1.0
    follows(lambda x: x + config.eps, lambda: setattr(config, "eps", 2.0), lambda: setattr(config, "eps", X))


class Norm:
    eps = 1.0

    def __init__(self):
        self.weight = np.ones(4, np.float32)

    @property
    def doubled(self):
        return self.weight * SCALE

    @staticmethod
    def blank(x):
        return np.zeros(x.shape)

    @classmethod
    def floor(cls):
        return cls.eps

    def __call__(self, x):
        result = self.blank(x) + np.zeros(x.shape)
        result += x * self.doubled + self.floor()
        return result


class Shifted(Norm):
    def __call__(self, x):
        return super().__call__(x) + type(self).eps


@pytest.mark.parametrize("use", [lambda layer: layer, lambda layer: layer.__call__, lambda layer: lambda x: layer(x)])
def test_objects_with_state(use, rebind, monkeypatch):
    layer = Shifted()
    follows(
        use(layer),
        lambda: layer.weight.fill(3),
        lambda: setattr(layer, "weight", np.arange(4)),
        lambda: monkeypatch.setattr(Norm, "eps", 9),
        rebind("SCALE", -1),
    )


def test_an_object_as_an_argument():
    config = Config()
    follows(lambda x, config: x + config.eps, lambda: setattr(config, "eps", 5), args=(X, config))


def test_an_object_made_inside_the_function(rebind):
    follows(lambda x: Shifted()(x) + Config(x).eps + dataclasses.replace(Config(), eps=x).eps, rebind("SCALE", 7))


def test_a_class_defined_inside_the_function(rebind):
    def function(x):
        class Local:
            factor = SCALE
            weight = np.ones(x.shape)

        return x * Local.factor * Local.weight

    follows(function, rebind("SCALE", 7))


def test_defaults_and_partials(rebind):
    def helper(x, table=np.ones(4), *, xp=np, bias=1):  # noqa: B008
        return x * table + xp.zeros(x.shape) + bias

    bound = functools.partial(helper, bias=X.copy())
    follows(
        lambda x: (helper(x), bound(x)),
        lambda: helper.__defaults__[0].fill(2),
        lambda: helper.__kwdefaults__.update(bias=3),
        lambda: bound.keywords["bias"].fill(4),
        lambda: bound.keywords.update(bias=5),
    )


def wrapping(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) * SCALE

    return wrapper


@contextlib.contextmanager
def quietly():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("decorate", [wrapping, np.errstate(all="ignore"), quietly(), af.jit])
def test_decorated_helpers(decorate, rebind):
    helper = decorate(padded)
    follows(lambda x: helper(x) + 1, rebind("SCALE", 3))


def test_a_cached_helper():
    @functools.cache
    def ramp(count):
        return np.arange(count)

    follows(lambda x: x * ramp(x.shape[1]), lambda: ramp(4).fill(2))


def test_a_cache_that_the_function_fills():
    ramps = {}

    def function(x):
        if x.shape not in ramps:
            ramps[x.shape] = np.arange(x.shape[1])
        return x * ramps[x.shape]

    follows(function, lambda: ramps[3, 4].fill(2), ramps.clear)
    assert type(ramps[3, 4]) is np.ndarray


def test_an_object_that_the_function_makes_on_first_use():
    layers = {}

    def function(x):
        if not layers:
            layers["norm"] = Norm()
        return layers["norm"](x)

    follows(function, lambda: layers["norm"].weight.fill(2))
    assert type(layers["norm"].weight) is np.ndarray


def test_numpy_under_any_name():
    alias = np

    def function(x):
        import numpy as inner
        from numpy import ones

        total = zeros(x.shape) + arange(len(x))[:, None] + numpy.ones(x.shape) + alias.full(x.shape, 2)
        total += float32(x) + inner.asarray(x) + ones(x.shape, float32) / sqrt(x.size)
        return total

    follows(function)


def test_casts_in_code_that_the_interpreter_has_specialized():
    follows(lambda x: sum(np.float64(x) + float32(x) for _ in range(100)))


def test_a_pytorch_module_as_a_holder_of_state():
    torch = pytest.importorskip("torch")
    norm = torch.nn.LayerNorm(4).requires_grad_(False)
    traced = af.jit(lambda x: x * norm.weight + norm.eps)
    traced(X)
    norm.eps, norm.weight = 1.0, torch.nn.Parameter(torch.full([4], 2.0), requires_grad=False)
    assert_same(traced(X), X * 2 + 1)


def test_functions_in_tables():
    table = {"act": np.tanh, "make": np.zeros, "cast": np.float64}

    def function(x):
        result = table["make"](x.shape, table["cast"])
        result += table["act"](x) * (2 if table["act"] is np.tanh else 3)
        return result

    follows(function, lambda: table.update(act=scaled, make=np.ones))


class Mode(enum.Enum):
    SUM, MAX = 1, 2

    def apply(self, x):
        return x.sum(0) * SCALE if self is Mode.SUM else x.max(0)


class Pair(typing.NamedTuple):
    low: float
    high: float

    def clamp(self, x):
        return np.clip(x, self.low, self.high) * SCALE


def test_methods_of_enums_and_named_tuples(rebind):
    rebind("TABLE", (Mode.SUM, Pair(1, 5)))()
    changes = [rebind("SCALE", 3), rebind("TABLE", (Mode.MAX, Pair(2, 3))), rebind("SCALE", 4)]
    follows(lambda x: (TABLE[0].apply(x), TABLE[1].clamp(x), Pair(0, x[0]).clamp(x)), *changes)


def test_code_that_runs_without_stand_ins_is_not_stale():
    config = Config()

    @functools.singledispatch
    def shifted(x):
        return x + config.eps

    follows(lambda x: shifted(x), lambda: setattr(config, "eps", 2), is_reused=False)


def test_copies_of_objects():
    config = Config()

    def function(x):
        return x + copy.copy(config).eps, x + copy.deepcopy(config).eps, x + dataclasses.asdict(config)["eps"]

    follows(function, lambda: setattr(config, "eps", 2))


@dataclasses.dataclass(frozen=True)
class Frozen:
    state: float

    def __post_init__(self):
        object.__setattr__(self, "scaled", self.state * SCALE)


def test_a_frozen_dataclass_made_inside_the_function(rebind):
    follows(lambda x: Frozen(x).scaled + Frozen(1).scaled, rebind("SCALE", 3))


def test_names_that_are_looked_up_at_run_time(rebind):
    changes = rebind("SCALE", 3), rebind("BIAS", 1)
    follows(lambda x: eval("np.exp(x) * SCALE") + globals()["SCALE"] + globals().get("BIAS", 0), *changes)


def test_the_function_may_update_an_array_in_its_surroundings():
    state = collections.defaultdict(lambda: np.zeros(4), mean=np.zeros(4))
    layer, total = Norm(), np.zeros(())

    @DEFAULT
    def step(x):
        nonlocal total
        state["mean"] += x[0]
        layer.weight *= 2
        total += x.sum()

    for _ in range(3):
        step(X)
    assert_same((state["mean"], layer.weight, total), (3.0 * np.arange(4), np.full(4, 8, "f4"), np.array(198.0)))


def test_a_counter_counts_every_call():
    count = 0

    @DEFAULT
    def step(x):
        nonlocal count
        count += 1
        return x * count

    assert [step(X)[0, 1] for _ in range(3)] == [1, 2, 3]


def test_recursion():
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    follows(power, args=(X, 3))


def test_other_threads_see_the_real_numpy():
    seen = []

    def look():
        seen.append(type(np.zeros(3)))

    inside, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (inside.wait(), look(), done.set()))
    thread.start()

    def function(x):
        inside.set()
        done.wait()
        return x + np.zeros(x.shape, x.dtype)

    assert_same(DEFAULT(function)(X), X)
    thread.join()
    assert seen == [np.ndarray]
