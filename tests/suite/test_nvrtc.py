"""The benchmark cases at full size, as far as they go without a GPU."""

import pytest

import autofuse as af
from benchmarks import unseen
from benchmarks.harness import specs
from benchmarks.suite import CASES
from tests.fuzz.schedules import DEVICES

pytest.importorskip("cuda.bindings.nvrtc")


def usage(case, device):
    return af.jit(case.array).lookup(*specs(case), target=DEVICES[device]).code.binary().usage.values()


@pytest.mark.parametrize("case", [*CASES, *unseen.LARGE], ids=lambda case: case.name)
def test_the_default_schedule_compiles_with_no_local_memory(case):
    assert {kernel.local_bytes for kernel in usage(case, "h100")} == {0}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_it_compiles_for_the_oldest_gpu(case):
    assert all(kernel.registers for kernel in usage(case, "turing"))
