"""NumPy as people write it: each line of idioms/*.txt gives what NumPy gives, at every shape."""

import pytest

from tests.frontend.engines import ENGINES, assert_agrees
from tests.frontend.idioms import function_of, lines_of

IDIOMS = [line for name in ("elementwise", "reductions", "shapes", "updates", "spellings") for line in lines_of(name)]


@pytest.mark.parametrize("line", IDIOMS)
def test_agrees_with_numpy(line):
    function, makers = function_of(line)
    assert assert_agrees(function, *makers), "NumPy itself refuses this at every shape"


@pytest.mark.parametrize("line", lines_of("mistakes"))
def test_a_mistake_raises_what_numpy_raises(line):
    function, makers = function_of(line)
    assert not assert_agrees(function, *makers[:2])


@pytest.mark.parametrize("engine", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("line", IDIOMS[::12])
def test_kernels_agree_with_numpy(line, engine):
    function, makers = function_of(line)
    assert_agrees(function, *makers[:2], engine=ENGINES[engine])
