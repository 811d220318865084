"""One jitted function, called with changing sizes and layouts, never reuses a trace or a kernel that does not fit."""

import numpy as np
import pytest
from hypothesis import given, note

import autofuse as af
from tests.fuzz.arguments import draw_argument
from tests.fuzz.functions import draw_function
from tests.fuzz.reference import assert_agrees
from tests.fuzz.sampling import randoms, sample
from tests.fuzz.trials import patience
from tests.programs import POISON, Pointer, Use


def variant(random, function):
    """The function with another extent or another layout, or None if it would be ill-formed or unstable."""
    arguments = list(function.arguments)
    chosen = random.randrange(len(arguments))
    dtype, shape, below = arguments[chosen].dtype, arguments[chosen].shape, arguments[chosen].below
    if shape and random.random() < 0.7:
        old = random.choice(shape)
        return function.resized(old, max(random.choice([old - 1, old + 1, old + 8, old * 2, old // 2, 1, 2, 0]), 0))
    if random.random() < 0.3:
        shape = [random.choice([1, extent]) for extent in shape]
    while (other := draw_argument(random, dtype, shape, below)) == arguments[chosen]:
        pass
    arguments[chosen] = other
    return function.with_arguments(arguments)


def check_calls(random, upload=np.asarray, download=np.asarray):
    function = draw_function(random, most=3000)
    jitted, calls = af.jit(function.compiled()), [function]
    note(function.source)
    for _ in range(6):
        calls += filter(None, [variant(random, random.choice(calls))])
    for call in [*calls, *random.sample(calls, len(calls))]:
        note(f"called with {call.arguments}")
        arguments = list(map(upload, call.make_arguments()))
        with patience():
            results = [*jitted(*arguments), *(arguments[:1] if call.update else ())]
        for result, (name, expected) in zip(results, call.expected(), strict=True):
            assert_agrees(download(result), expected, name)


def on_gpu(array):
    """A CuPy array with the same strides and alignment."""
    import cupy

    pointer = Pointer(array, Use.READ_ONLY)
    lead = pointer.span[0] % 16
    memory = cupy.array(np.frombuffer(bytes(lead) + pointer.memory(POISON), np.uint8))
    return cupy.ndarray(array.shape, array.dtype, memory.data + lead + pointer.first, array.strides)


@sample(8)
@given(randoms)
def test_on_the_cpu(random):
    check_calls(random)


@pytest.mark.gpu
@sample(20)
@given(randoms)
def test_on_the_gpu(random):
    check_calls(random, on_gpu, lambda result: result.get())
