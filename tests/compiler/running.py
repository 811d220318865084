"""Schedules for small functions, and their results on either target."""

import numpy as np

from autofuse.codegen import lower
from autofuse.ir.concretize import concretize, varying
from autofuse.ir.device import H100
from autofuse.ir.schedule import Schedule
from autofuse.runtime.devices import cpu_device
from tests.emulator import emulate
from tests.programs import run_natively, signature_of, traced

CPU = cpu_device()


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def concrete_for(function, *arguments, unlike=None):
    """Whatever differs in the arguments `unlike` stays symbolic."""
    graph, _, signature = traced(function, arguments)
    return concretize(graph, signature, varying(signature, signature_of(unlike)) if unlike else frozenset())


def serial(function, *arguments, device=H100, unlike=None):
    return Schedule(concrete_for(function, *arguments, unlike=unlike), device)


def run(schedule, *arguments):
    program, signature = lower(schedule), signature_of(arguments)
    if schedule.device.is_gpu:
        return emulate(program, schedule.concrete, list(arguments), signature)
    return run_natively(program, schedule.concrete, list(arguments), schedule.device, signature)


def assert_computes(schedule, function, *arguments):
    expected = function(*(a.astype(float) if a.dtype.kind == "f" else a for a in arguments))
    expected = expected if isinstance(expected, tuple) else (expected,)
    for got, want in zip(run(schedule, *arguments), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=2e-5, atol=2e-5)
