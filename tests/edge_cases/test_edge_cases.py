"""Faults that users have reported in other tensor compilers. One jitted function takes all of a case's calls."""

import pytest

from tests.edge_cases import cases
from tests.frontend.engines import ENGINES, assert_agrees

NAMES = [name.removeprefix("case_") for name in vars(cases) if name.startswith("case_")]


@pytest.mark.parametrize("engine", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_numpy(name, engine):
    function, calls = getattr(cases, f"case_{name}")()
    assert assert_agrees(function, *(lambda args=args: args for args in calls), engine=ENGINES[engine])
