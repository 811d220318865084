"""A database as tuning leaves it, made without tuning: real schedules from the space, with invented times."""

import random
from contextlib import suppress
from dataclasses import replace

from autofuse.errors import ScheduleError
from autofuse.ir.concretize import concretize
from autofuse.ir.device import H100
from autofuse.space import propose
from autofuse.store.catalog import compiler_version
from autofuse.store.records import Best, Status, Trial
from autofuse.store.store import Store
from tests.store.samples import problem

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>{{ 7 * 7 }}</b>'[red]"
OTHER_GPU = replace(H100, name=f"GPU {MARKUP}")


def candidates(wanted, count, seed=0):
    """Distinct proposals, the default first."""
    concrete, rng = concretize(wanted.graph, wanted.signature), random.Random(seed)
    found = [propose(concrete, wanted.device)]
    for _ in range(50 * count):
        if len(found) == count:
            return found
        try:
            proposal = propose(concrete, wanted.device, {n: rng.choice(k.options) for n, k in found[0].knobs.items()})
        except ScheduleError:
            continue
        if all(proposal.schedule.to_json() != other.schedule.to_json() for other in found):
            found.append(proposal)
    raise AssertionError(f"the space gave only {len(found)} schedules")


def _values(proposal):
    return {name: knob.value for name, knob in proposal.knobs.items()}


def _without_defaults(wanted, trial):
    """A stored schedule names only the choices that it needs."""
    concrete, named = concretize(wanted.graph, wanted.signature), trial.choices
    for name in trial.choices:
        fewer = {knob: value for knob, value in named.items() if knob != name}
        with suppress(ScheduleError):
            named = fewer if _values(propose(concrete, wanted.device, fewer)) == trial.choices else named
    return named


def record_search(store, wanted, times, version=None):
    """Stores one trial for each time, the default's first, and the fastest as the best."""
    version = version or compiler_version()
    trials = [
        Trial(
            _values(proposal),
            Status.OK,
            time_us,
            "sample" if number else "default",
            proposal.schedule.to_json(),
            registers=40,
            shared_bytes=2048,
        )
        for number, (proposal, time_us) in enumerate(zip(candidates(wanted, len(times)), times, strict=True))
    ]
    failed = Trial(trials[0].choices, Status.CRASHED, error=f"illegal address {MARKUP}")
    store.add_trials(store.begin_search(wanted, version), [*trials, failed], 1.0, "budget")
    winner, moved = min(trials, key=lambda trial: trial.time_us), concretize(wanted.graph, wanted.signature).moved_bytes
    named = _without_defaults(wanted, winner)
    store.offer(wanted, Best(winner.steps, version, named, winner.time_us, times[0], 8.0, moved, 40, 2048))


def fill(address):
    """Shapes 1 and 2 are tuned (trials 1 to 7 and 8 to 10), 3 is stale and named in markup, and 4 is missed."""
    store, odd = Store(address), problem(name=MARKUP, reducer="sum", device=OTHER_GPU)
    record_search(store, problem(64), [20.0, 30.0, 10.0, 12.0, 16.0, 25.0])
    record_search(store, problem(4096), [60.0, 40.0])
    record_search(store, odd, [20.0, 16.0], version="earlier")
    store.record_miss(problem(100))
    store.save_model(f"net {MARKUP}", H100, [(problem(64), 12), (problem(4096), 1)], step_us=400.0)
    return store
