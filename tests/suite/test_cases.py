"""The benchmark cases at small sizes, on the CPU target and as CUDA text in the emulator."""

import numpy as np
import pytest

import autofuse as af
from autofuse.codegen import lower
from autofuse.ir.concretize import concretize
from autofuse.ir.device import H100
from autofuse.space import propose
from benchmarks import unseen
from benchmarks.suite import CASES
from benchmarks.suite.agreement import disagreement
from tests.emulator import emulate
from tests.programs import traced

every_case = pytest.mark.parametrize("case", [*CASES, *unseen.LARGE], ids=lambda case: case.name)


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def assert_agrees(case, results):
    """NumPy gives the dtypes. It is no oracle for 16-bit floats, so the values come from a run on wider ones."""
    arguments = case.small_arguments()
    widened = [a.astype(np.float32) if "float16" in a.dtype.name else a for a in arguments]
    typed, expected = as_list(case.array(*arguments)), as_list(case.array(*widened))
    assert [result.dtype for result in results] == [result.dtype for result in typed]
    for got, want in zip(results, expected, strict=True):
        assert disagreement(got.astype(float), want.astype(float), got.dtype.name) is None


@every_case
def test_on_the_cpu(case):
    assert_agrees(case, as_list(af.jit(case.array)(*case.small_arguments())))


@pytest.mark.emulator
@every_case
def test_as_cuda_text(case):
    graph, inputs, signature = traced(case.array, case.small_arguments())
    concrete = concretize(graph, signature)
    assert_agrees(case, emulate(lower(propose(concrete, H100).schedule), concrete, inputs))
