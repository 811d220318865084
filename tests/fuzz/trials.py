"""A random function, layout and schedule, checked against the reference."""

import contextlib
from dataclasses import dataclass, replace

from autofuse.codegen import lower
from autofuse.ir.concretize import concretize, varying
from autofuse.ir.schedule import FORMAT, Schedule
from tests.emulator import emulate
from tests.fuzz.functions import Function, draw_function
from tests.fuzz.reference import Unstable, assert_agrees
from tests.fuzz.schedules import DEVICES, STYLES
from tests.programs import run_natively, traced

GPUS = tuple(name for name, device in DEVICES.items() if device.is_gpu)
CPUS = tuple(name for name, device in DEVICES.items() if not device.is_gpu)


@dataclass(frozen=True)
class Trial:
    """Plain data: its repr is a regression test.

    With `resize`, an (old, new) pair of extents, the kernels take that size as an argument, and also run at the new
    one if they claim to serve it.
    """

    function: Function
    device: str
    resize: tuple[int, int] | None = None
    steps: tuple = ()

    def resized(self):
        """The function with the new extent, if it is still well-formed and stable."""
        if self.resize is None:
            return None
        old, new = self.resize
        arguments = tuple(
            replace(a, shape=tuple(new if n == old else n for n in a.shape), below=new if a.below == old else a.below)
            for a in self.function.arguments
        )
        function = replace(self.function, arguments=arguments)
        with contextlib.suppress(Unstable, ValueError, IndexError):
            expected = function.expected()
            if not function.update or expected[-1][1].shape == arguments[0].shape:
                return function
        return None

    def concrete(self):
        graph, _, signature = _call(self.function)
        other = _call(resized)[2] if (resized := self.resized()) else signature
        is_alike = [len(a.shape) for a in other.layouts] == [len(a.shape) for a in signature.layouts]
        return concretize(graph, signature, varying(signature, other) if is_alike else frozenset())

    def schedule(self):
        return Schedule.from_json(self.concrete(), DEVICES[self.device], {"format": FORMAT, "steps": self.steps})

    def check(self, on_gpu=None):
        """Runs C natively, and CUDA in the emulator or on the device `on_gpu`."""
        schedule = self.schedule()
        program, concrete = lower(schedule), schedule.concrete
        for function in filter(None, [self.function, self.resized()]):
            graph, inputs, signature = _call(function)
            if function is not self.function and not (graph.key == concrete.traced.key and concrete.accepts(signature)):
                continue
            if schedule.device.is_gpu and not on_gpu:
                outputs = emulate(program, concrete, inputs, signature)
            else:
                outputs = run_natively(program, concrete, inputs, on_gpu or schedule.device, signature)
            for output, (name, expected) in zip(outputs, function.expected(), strict=True):
                assert_agrees(output, expected, f"{name} for {function.arguments[0].shape}")

    def __str__(self):
        arguments = (f"x{number} = {argument}" for number, argument in enumerate(self.function.arguments))
        steps = (f"s.{name}({str(list(values))[1:-1]}, kernel={kernel})" for name, values, kernel in self.steps)
        setting = f"# on {self.device}" + (
            ", extent {} dynamic and also {}".format(*self.resize) if self.resize else ""
        )
        return "\n".join([self.function.source, *arguments, setting, *steps])


def _call(function):
    return traced(function.compiled(), function.make_arguments())


def draw_unscheduled(random, devices, most=20_000):
    function = draw_function(random, most)
    old = random.choice(function.arguments[0].shape)
    resize = (old, max(old + random.choice([-1, 1, -16, 16, -8, 3, -32]), 2)) if random.random() > 0.65 else None
    return Trial(function, random.choice(devices), resize)


def with_schedule(random, trial):
    schedule = random.choice(STYLES)(random, trial.concrete(), DEVICES[trial.device])
    return replace(trial, steps=tuple(schedule.to_json()["steps"]))
