"""The benchmark cases at full size."""

import pytest

import autofuse as af
from benchmarks import unseen
from benchmarks.suite import CASES

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("case", [*CASES, *unseen.LARGE], ids=lambda case: case.name)
def test_the_default_schedule_agrees_with_pytorch(case):
    torch = pytest.importorskip("torch")
    from benchmarks.measure import differences, reference
    from benchmarks.suite.timing import arguments

    torch.manual_seed(0)
    given = arguments(case)
    assert differences(af.jit(case.array)(*given), reference(case, given)) == []
    torch.cuda.empty_cache()
