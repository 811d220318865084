import sys

import pytest


def _leave_ray():
    if "ray" in sys.modules:
        sys.modules["ray"].shutdown()


@pytest.fixture(scope="module")
def own_ray():
    """A process is on one Ray at a time, so a module that tunes starts without one and leaves none."""
    _leave_ray()
    yield
    _leave_ray()
