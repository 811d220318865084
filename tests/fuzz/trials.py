"""A random function, layout and schedule, checked against the reference."""

import contextlib
import json
import math
import signal
from dataclasses import dataclass, replace

from autofuse.codegen import lower
from autofuse.ir.concretize import concretize, varying
from autofuse.ir.schedule import Schedule, Step
from autofuse.ir.signature import Layout
from autofuse.space import propose
from tests.emulator import emulate
from tests.fuzz.functions import Function, draw_function
from tests.fuzz.reference import assert_agrees
from tests.fuzz.schedules import DEVICES, STYLES, Draft, from_the_space
from tests.programs import run_natively, traced

GPUS = tuple(name for name, device in DEVICES.items() if device.is_gpu)
CPUS = tuple(name for name, device in DEVICES.items() if not device.is_gpu)
PATIENCE = 5  # seconds of this process's own processor time, which a busy machine does not use up


class Hang(Exception):
    """The compiler does not come to an end."""


@contextlib.contextmanager
def patience():
    def give_up(*_):
        raise Hang

    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@dataclass(frozen=True)
class Trial:
    """Plain data: its repr is a regression test.

    The schedule is the space's for `choices`, or else serial loops, followed by `steps`. With `resize`, an (old, new)
    pair of extents, the kernels take that size as an argument, and also run at the new one if they claim to serve it.
    With `scale`, which maps extents to much larger ones, the schedule is made for those and lowered, but not run.
    With `is_loose`, every size and stride is an argument.
    """

    function: Function
    device: str
    resize: tuple[int, int] | None = None
    choices: dict | None = None
    steps: tuple = ()
    scale: dict | None = None
    is_loose: bool = False

    def resized(self):
        return self.resize and self.function.resized(*self.resize)

    def concrete(self):
        graph, _, signature = _call(self.function)
        other = _call(resized)[2] if (resized := self.resized()) else signature
        is_alike = [len(a.shape) for a in other.layouts] == [len(a.shape) for a in signature.layouts]
        dynamic = varying(signature, other) if is_alike else frozenset()
        if self.is_loose:
            blank = (Layout((0,) * len(a.shape), (0,) * len(a.shape)) for a in signature.layouts)
            dynamic = varying(signature, signature._replace(layouts=tuple(blank)))
        if self.scale:
            large = [replace(a, shape=tuple(self.scale.get(n, n) for n in a.shape)) for a in self.function.arguments]
            with contextlib.suppress(ValueError, IndexError):  # the shapes may no longer fit together
                graph, _, signature = traced(self.function.compiled(), [a.make(None) for a in large])
        return concretize(graph, signature, dynamic)

    def schedule(self):
        start = self.concrete(), DEVICES[self.device]
        schedule = Schedule(*start) if self.choices is None else propose(*start, self.choices).schedule
        for primitive, arguments, kernel in self.steps:
            getattr(schedule, primitive)(*arguments, kernel=kernel)
        return schedule

    def spelled_out(self):
        """The same schedule as steps alone, which later changes to the space leave as it is."""
        return replace(self, choices=None, steps=tuple(map(tuple, self.schedule().steps)))

    def check(self, on_gpu=None):
        """Runs C natively, and CUDA in the emulator or on the device `on_gpu`."""
        with patience():
            schedule = self.schedule()
            program, concrete = lower(schedule), schedule.concrete
            replayed = Schedule.from_json(concrete, schedule.device, json.loads(json.dumps(schedule.to_json())))
            assert lower(replayed).body == program.body, "the stored steps give other code"
        for function in () if self.scale else filter(None, [self.function, self.resized()]):
            arguments = function.make_arguments()
            graph, inputs, signature = traced(function.compiled(), arguments)
            if function is not self.function and not (graph.key == concrete.traced.key and concrete.accepts(signature)):
                continue
            if schedule.device.is_gpu and not on_gpu:
                outputs = emulate(program, concrete, inputs, signature)
            else:
                outputs = run_natively(program, concrete, inputs, on_gpu or schedule.device, signature)
            results = [array for array, output in zip(outputs, graph.outputs, strict=True) if output.into is None]
            results += arguments[:1] if function.update else []
            for output, (name, expected) in zip(results, function.expected(), strict=True):
                assert_agrees(output, expected, f"{name} for {function.arguments[0].shape}")

    def __str__(self):
        arguments = (f"x{number} = {argument}" for number, argument in enumerate(self.function.arguments))
        setting = f"on {self.device}" + (", extent {} dynamic and also {}".format(*self.resize) if self.resize else "")
        setting += f", with the extents scaled by {self.scale}" if self.scale else ""
        setting += ", with all sizes and strides dynamic" * self.is_loose
        start = "serial loops" if self.choices is None else f"the space's schedule for {self.choices}"
        steps = (str(Step(*step)) for step in self.steps)
        return "\n".join([self.function.source, *arguments, f"# {setting}, from {start}", *steps])


def _call(function):
    return traced(function.compiled(), function.make_arguments())


def draw_trial(random, devices, most=20_000):
    return _scheduled(random, _unscheduled(random, devices, most), random.choice(STYLES))


def draw_large_trial(random, devices):
    """A schedule of the space, for millions of elements."""
    trial = _unscheduled(random, devices, most=3000)
    shape, scale = trial.function.arguments[0].shape, {}
    room = random.choice([2**18, 2**22, 2**25]) / math.prod(shape)
    for extent in random.sample(sorted(set(shape)), min(len(set(shape)), random.randint(1, 2))):
        factor = max(int((room ** random.choice([0.5, 1])) ** (1 / shape.count(extent))), 1)
        factor = random.choice([factor, 1 << factor.bit_length() - 1])
        scale[extent] = extent * factor + random.choice([0, 0, 1, 5])
        room = room / factor ** shape.count(extent)
    if max(math.prod(scale.get(n, n) for n in a.shape) for a in trial.function.arguments) > 2**27:
        return draw_large_trial(random, devices)
    return _scheduled(random, replace(trial, scale=scale), from_the_space)


def _unscheduled(random, devices, most):
    function = draw_function(random, most)
    old = random.choice(function.arguments[0].shape)
    resize = (old, max(old + random.choice([-1, 1, -16, 16, -8, 3, -32]), 2)) if random.random() > 0.65 else None
    return Trial(function, random.choice(devices), resize, is_loose=random.random() > 0.8)


def _scheduled(random, trial, style):
    draft = Draft(random, trial.concrete, DEVICES[trial.device])
    with contextlib.suppress(Exception), patience():  # the draft stops at the crash, so checking it crashes again
        style(draft)
    return replace(trial, choices=draft.choices, steps=tuple(draft.steps))
