"""The trials have teeth: each of these bugs, planted in the compiler, makes one fail."""

from dataclasses import replace

import pytest

from autofuse import codegen
from autofuse.codegen.loops import For, If, Synchronize, walk
from autofuse.ir.nest import Nest
from tests import programs
from tests.emulator import EmulationError
from tests.fuzz.arguments import Argument
from tests.fuzz.functions import Function
from tests.fuzz.reductions import reduction_trial
from tests.fuzz.reference import Line
from tests.fuzz.trials import Trial


def copy_trial(device, shape, offset=0):
    function = Function((Argument("float32", shape, offset=offset),), (Line("t0", "arithmetic", "t0 = -x0"),), ("t0",))
    return Trial(function, device, choices={})


def drop_a_barrier(monkeypatch):
    def without_one(*arguments, lower_kernel=codegen._lower_kernel):
        kernel = lower_kernel(*arguments)
        bodies = [kernel.body, *(part.body for part in walk(kernel.body) if isinstance(part, For | If))]
        next(body for body in bodies if Synchronize("barrier") in body).remove(Synchronize("barrier"))
        return kernel

    monkeypatch.setattr(codegen, "_lower_kernel", without_one)


def drop_the_guards(monkeypatch):
    monkeypatch.setattr(Nest, "mask", lambda self, axes: ())


def claim_an_alignment(monkeypatch):
    def aligned(*arguments, signature_of=programs.signature_of):
        signature = signature_of(*arguments)
        return signature._replace(layouts=tuple(layout._replace(alignment=16) for layout in signature.layouts))

    monkeypatch.setattr(programs, "signature_of", aligned)


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("plant", "trial", "report"),
    [
        (drop_a_barrier, lambda: reduction_trial("sum-warps-rows"), "data race"),
        (drop_the_guards, lambda: reduction_trial("sum-lanes-columns"), "out of bounds"),
        (claim_an_alignment, lambda: copy_trial("h100", (64, 256), offset=1), "misaligned"),
    ],
)
def test_the_emulator_reports_it(plant, trial, report, monkeypatch):
    trial().check()
    plant(monkeypatch)
    with pytest.raises(EmulationError, match=report):
        trial().check()


def test_the_cpu_target_shows_a_missing_guard(monkeypatch):
    trial = replace(copy_trial("cpu", (21,)), choices=None, steps=(("split", ("i", 8), 0),))
    trial.check()
    drop_the_guards(monkeypatch)
    with pytest.raises(AssertionError, match="wrote outside"):
        trial.check()
