"""Random functions, layouts and legal schedules agree with NumPy."""

from random import Random

import pytest
from hypothesis import given, note

from autofuse.ir.schedule import PRIMITIVES
from autofuse.runtime.devices import detect_device
from tests.fuzz.reductions import NAMES, reduction_trial
from tests.fuzz.sampling import randoms, sample
from tests.fuzz.trials import CPUS, GPUS, draw_large_trial, draw_trial


def check(random, devices, gpu=None):
    trial = draw_trial(random, devices)
    note(f"{trial}\n{trial!r}")
    trial.check(gpu)


@sample(40)
@given(randoms)
def test_on_the_cpu(random):
    check(random, CPUS)


@pytest.mark.emulator
@sample(30)
@given(randoms)
def test_as_cuda_text_under_sanitizers(random):
    check(random, GPUS)


@sample(20)
@given(randoms)
def test_large_arrays_get_a_schedule(random):
    trial = draw_large_trial(random, CPUS + GPUS)
    note(f"{trial}\n{trial!r}")
    trial.check()


@pytest.mark.gpu
@sample(100)
@given(randoms)
def test_on_the_gpu(random):
    check(random, GPUS, detect_device("cuda"))


# Each reducer and each level, though not each pair of them. The GPU runs them all.
@pytest.mark.emulator
@pytest.mark.parametrize("name", NAMES[::7])
def test_reductions_as_cuda_text(name):
    reduction_trial(name).check()


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_reductions_on_the_gpu(name):
    reduction_trial(name).check(detect_device("cuda"))


def test_every_primitive_is_drawn():
    trials = (draw_trial(Random(seed), GPUS, most=500) for seed in range(300))
    missing = set(PRIMITIVES)
    while missing and (trial := next(trials, None)):
        missing -= {primitive for primitive, *_ in trial.spelled_out().steps}
    assert not missing
