"""Ways to run a traced function, and the comparison of each with NumPy.

Compiling takes ten times as long as tracing, so most tests evaluate the graph with the reference evaluator and a sample
runs as kernels. With AUTOFUSE_TEST_ENGINE=cpu or cuda, all of them run as kernels.
"""

import os
import warnings

import numpy as np

import autofuse as af
from autofuse.frontend import tracer
from autofuse.frontend.trees import flatten, unflatten
from autofuse.ir import reference
from autofuse.runtime.arrays import describe

TOLERANCE = {"bfloat16": 2e-2, "float16": 4e-3, "float32": 1e-4}


class Evaluated:
    """Reuses traces as `af.jit` does, but evaluates their graphs in place of compiling them."""

    def __init__(self, function):
        self.function, self.traces = function, []

    def __call__(self, *args, **kwargs):
        leaves, structure = flatten((args, kwargs))
        trace, scalars = self._find(structure, leaves)
        values = (*leaves, *trace.captured, *scalars)
        inputs, integers = ([values[at] for at in positions] for positions in (trace.sources, trace.integers))
        outputs = trace.graph.outputs
        results = reference.evaluate(trace.graph, inputs, integers)
        results = [result.astype(output.node.dtype.numpy) for output, result in zip(outputs, results, strict=True)]
        for output, result in zip(outputs, results, strict=True):
            if output.into is not None:
                inputs[output.into][...] = result
        for output, position in trace.copies:
            values[position][...] = results[output]
        return trace.rebuild(results, leaves, scalars)

    def _find(self, structure, leaves):
        infos = list(map(describe, leaves))
        for traced_structure, trace in self.traces:
            plan = trace.plan(leaves, infos) if traced_structure == structure else None
            if plan and (scalars := plan.scalars(leaves)) is not None:
                return trace, scalars
        trace = tracer.trace(self.function, structure, leaves, describe)
        self.traces.append((structure, trace))
        return trace, trace.example_scalars


class OnGpu:
    """Takes and returns NumPy arrays. Their twins on the GPU have the same strides, alignment and overlaps."""

    def __init__(self, function):
        self.jitted = af.jit(function)

    def __call__(self, *args, **kwargs):
        import cupy

        leaves, structure = flatten((args, kwargs))
        blocks = {}
        twins = [_twin(leaf, blocks) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
        args, kwargs = unflatten(structure, twins)
        results, structure = flatten(self.jitted(*args, **kwargs))
        for host, device in blocks.values():
            if host.flags.writeable:
                host[...] = device.get()
        passed = {id(twin): leaf for twin, leaf in zip(twins, leaves, strict=True)}

        def fetched(result):
            return passed.get(id(result), result.get()) if isinstance(result, cupy.ndarray) else result

        return unflatten(structure, map(fetched, results))


def _twin(array, blocks):
    import cupy

    if not array.size:
        return cupy.empty(array.shape, array.dtype)
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if id(owner) not in blocks:
        host = owner.ravel("K").view(np.uint8)
        blocks[id(owner)] = host, cupy.asarray(host)
    host, device = blocks[id(owner)]
    return cupy.ndarray(array.shape, array.dtype, device.data + (array.ctypes.data - host.ctypes.data), array.strides)


ENGINES = {"reference": Evaluated, "cpu": af.jit, "cuda": OnGpu}
DEFAULT = ENGINES[os.environ.get("AUTOFUSE_TEST_ENGINE", "reference")]


def assert_agrees(function, *makers, engine=DEFAULT):
    """Calls one traced `function` on the arguments from each maker in turn.

    It must return what NumPy returns and leave the arguments as NumPy does, or else raise the same kind of exception.
    """
    traced, answered = engine(function), False
    for make in makers:
        expected_args, args = make(), make()
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                expected = function(*expected_args)
            except (ValueError, IndexError, TypeError, ArithmeticError) as error:
                _assert_raises_alike(error, traced, args)
                continue
            result = traced(*args)
        assert_same((result, args), (expected, expected_args), has_scalars=engine is not OnGpu, float64=1e-9)
        answered = True
    return answered


def _assert_raises_alike(expected, traced, args):
    kind = next(kind for kind in (ValueError, IndexError, TypeError, ArithmeticError) if isinstance(expected, kind))
    try:
        traced(*args)
    except kind:
        return
    raise AssertionError(f"no error, where NumPy raises {expected!r}")


def assert_same(got, want, has_scalars=True, float64=1e-6):
    """A GPU has no scalars, and returns arrays of rank 0. The tolerance of `float64` allows for float32 operands."""
    (got_leaves, got_structure), (want_leaves, want_structure) = flatten(got), flatten(want)
    assert got_structure == want_structure
    for mine, theirs in zip(got_leaves, want_leaves, strict=True):
        assert type(mine) is type(theirs) or not has_scalars, f"{type(mine)}, not {type(theirs)}"
        mine, theirs = np.asarray(mine), np.asarray(theirs)
        assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape)
        if tolerance := {**TOLERANCE, "float64": float64}.get(theirs.dtype.name):
            mine, theirs = mine.astype(np.float64), theirs.astype(np.float64)
            finite = abs(theirs[np.isfinite(theirs)])
            np.testing.assert_allclose(mine, theirs, tolerance, tolerance * (np.median(finite) if finite.size else 0))
        else:
            np.testing.assert_array_equal(mine, theirs)
