"""Random functions, layouts and legal schedules agree with NumPy."""

import pytest
from hypothesis import given, note
from hypothesis import strategies as st

from autofuse.runtime.devices import detect_device
from tests.fuzz.sampling import sample
from tests.fuzz.trials import CPUS, GPUS, draw_trial

randoms = st.randoms(use_true_random=True)


def check(random, devices, gpu=None):
    trial = draw_trial(random, devices)
    note(f"{trial}\n{trial!r}")
    trial.check(gpu)


@sample(60)
@given(randoms)
def test_on_the_cpu(random):
    check(random, CPUS)


@pytest.mark.emulator
@sample(40)
@given(randoms)
def test_as_cuda_text_under_sanitizers(random):
    check(random, GPUS)


@pytest.mark.gpu
@sample(100)
@given(randoms)
def test_on_the_gpu(random):
    check(random, GPUS, detect_device("cuda"))
