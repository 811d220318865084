"""The search space: rules that turn a few named choices into a schedule, for any graph."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from autofuse.codegen import Program, lower
from autofuse.errors import ScheduleError
from autofuse.ir.buffers import Buffer
from autofuse.ir.concretize import Concrete
from autofuse.ir.device import Device
from autofuse.ir.schedule import Schedule
from autofuse.space.choices import Choice, Choices, Chooser, Knob
from autofuse.space.cpu import schedule_for_cpu
from autofuse.space.cuts import reshape_graph
from autofuse.space.dealer import Dealer
from autofuse.space.gpu import schedule_for_gpu
from autofuse.space.structure import Structure

__all__ = ["Choice", "Choices", "Knob", "Proposal", "propose", "seeds"]

NEGLIGIBLE = 50  # a kernel that moves this many times fewer bytes than the program offers no choices
MOST_SEEDS = 48
# Knobs whose best values depend on each other, so that changing one at a time would not find them.
COUPLED = (
    ("slots", "threads"),
    ("vector", "line"),
    ("unroll", "waves"),
    ("unroll", "threads"),
    ("prefetch", "headroom"),
)
# Only lowering finds out whether a tile can be staged, and fits in shared memory. These defaults ask for less and less.
_UNSTAGED: Choices = {"ragged": "narrow", "transpose_in_shared": False}
_SMALL: Choices = {"threads": 128, "cluster": 1, "line": 32, "unroll": 1, "nested_unroll": 1, "one_pass": False}
_PLAIN: Choices = {"vector": 1, "slots": 1, "hold": False, "divide": False}
RETREATS: list[Choices] = [{}, _UNSTAGED, {**_UNSTAGED, **_SMALL}, {**_UNSTAGED, **_SMALL, **_PLAIN}]


@dataclass(frozen=True)
class Proposal:
    schedule: Schedule
    knobs: dict[str, Knob]

    @cached_property
    def program(self) -> Program:
        """Raises ScheduleError if the schedule asks for more than the device has."""
        return lower(self.schedule)


def propose(concrete: Concrete, device: Device, choices: Choices | None = None) -> Proposal:
    """The schedule for `choices`, and the knobs that were consulted on the way.

    A choice that is missing or unfit takes its default, which may depend on the others. So with no choices this is the
    default schedule. Raises ScheduleError for choices that cannot pay off.
    """
    if choices:
        return _propose(concrete, device, choices, {})
    for defaults in RETREATS[:-1]:
        with suppress(ScheduleError):
            if (proposal := _propose(concrete, device, {}, defaults)).program:
                return proposal
    return _propose(concrete, device, {}, RETREATS[-1])


def _propose(concrete: Concrete, device: Device, choices: Choices, defaults: Choices) -> Proposal:
    schedule, asked = Schedule(concrete, device), dict[str, Knob]()
    scopes: Counter[str] = Counter()
    passes: Counter[Buffer] = Counter()
    number = 0
    while number < len(schedule.kernels):
        whole = Structure(schedule.kernels[number])
        # A kernel's knobs are named after its first result, with a prime for each earlier kernel of that name.
        result = _result(schedule, number)
        scope = result + "'" * scopes[result]
        is_negligible = whole.moved_bytes * NEGLIGIBLE < concrete.moved_bytes
        choose = Chooser({}, defaults, {}, scope) if is_negligible else Chooser(choices, defaults, asked, scope)
        structure = reshape_graph(schedule, number, whole, choose)
        if structure is None:
            scopes[result] += _result(schedule, number) != result
            continue
        large = {access.buffer for access in structure.major if not access.is_write}
        dealer = Dealer(schedule, number, structure, choose)
        if device.is_gpu:
            schedule_for_gpu(dealer, max((passes[buffer] for buffer in large), default=0))
        else:
            schedule_for_cpu(dealer)
        passes.update(large)
        scopes[result] += 1
        number += 1
    return Proposal(schedule, asked)


def _result(schedule: Schedule, number: int) -> str:
    return schedule.kernels[number].writes[0].buffer.name.removesuffix("_stored")


def seeds(concrete: Concrete, device: Device) -> list[dict[str, Choice]]:
    """Starting points near the default: each other way of a structural choice, then steps in pairs of coupled knobs."""
    knobs = propose(concrete, device).knobs
    found: list[dict[str, Choice]] = [
        {name: option}
        for name, knob in knobs.items()
        for option in knob.options
        if isinstance(option, bool | str) and option != knob.value
    ]
    for scope, group in product(dict.fromkeys(name.rpartition(".")[0] for name in knobs), COUPLED):
        names = [f"{scope}.{knob}" for knob in group if f"{scope}.{knob}" in knobs]
        found += [
            dict(zip(names, values, strict=True)) for values in product(*(_nearby(knobs[name]) for name in names))
        ]
    distinct = {tuple(choices.items()): choices for choices in found if choices}
    return list(distinct.values())[:MOST_SEEDS]


def _nearby(knob: Knob) -> tuple[Choice, ...]:
    place = knob.options.index(knob.value)
    return knob.options[max(place - 1, 0) : place + 2]
