import pytest

from tests.fuzz.regressions import RIGHT
from tests.fuzz.trials import GPUS


def named(trials):
    return [
        pytest.param(trial, id=name, marks=[pytest.mark.emulator] * (trial.device in GPUS))
        for name, trial in trials.items()
    ]


@pytest.mark.parametrize("trial", named(RIGHT))
def test_it_agrees_with_the_reference(trial):
    trial.check()
