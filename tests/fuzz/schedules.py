"""Random legal schedules: choices in the search space, or sequences of primitives."""

import contextlib
from dataclasses import replace

from autofuse.codegen import lower
from autofuse.errors import ScheduleError
from autofuse.ir.buffers import Stored
from autofuse.ir.device import H100, Device
from autofuse.ir.nest import Mode
from autofuse.ir.schedule import Schedule
from autofuse.space import propose

# Small devices make small arrays take the paths of large ones: several waves, streaming, cache tiles.
DEVICES = {
    "h100": H100,
    "small gpu": replace(H100, processors=2, shared_bytes=2**14, cache_bytes=2**13),
    "turing": Device("cuda", "Tesla T4", 75, 40, 2**16, 1, 2**22),
    "cpu": Device("cpu", "wide", processors=16, vector_bytes=64),
    "small cpu": Device("cpu", "narrow", processors=3, cache_bytes=2**13),
}
FACTORS = (4, 2, 8, 32, 3, 16, 1, 5, 64, 128)


def from_the_space(random, concrete, device):
    """The default with some knobs turned. A turn may bring up new knobs, which later turns may reach."""
    choices, proposal = {}, propose(concrete, device)
    for _ in range(random.choice([0, 1, 2, 4, 8, 12])):
        if proposal.knobs:
            name = random.choice(list(proposal.knobs))
            turned = choices | {name: random.choice(proposal.knobs[name].options)}
            with contextlib.suppress(ScheduleError):
                candidate = propose(concrete, device, turned)
                lower(candidate.schedule)
                choices, proposal = turned, candidate
    return proposal.schedule


def from_primitives(random, concrete, device):
    """Random steps, of which the refused ones must leave no trace."""
    schedule = Schedule(concrete, device)
    for move in [random.choice(GRAPH_MOVES) for _ in range(random.choice([0, 0, 1, 2]))] + [
        random.choice(LOOP_MOVES) for _ in range(random.randint(1, 14))
    ]:
        if schedule.kernels:
            _attempt(random, schedule, move)
    return schedule


def from_both(random, concrete, device):
    """A schedule of the space, edited by hand."""
    schedule = from_the_space(random, concrete, device)
    for _ in range(random.randint(1, 4) if schedule.kernels else 0):
        _attempt(random, schedule, random.choice([_reorder, _reverse, _compute_at, _cache, _share, _stream]))
    return schedule


def _attempt(random, schedule, move):
    kernels, steps = list(schedule.kernels), list(schedule.steps)
    try:
        move(_Dice(random, schedule, random.randrange(len(kernels))))
        lower(schedule)
    except ScheduleError:
        schedule.kernels, schedule.steps = kernels, steps
    except Exception as error:
        error.add_note(f"while adding {move.__name__} to:\n{schedule}")
        raise


class _Dice:
    """Draws the arguments of primitives, and applies them to one kernel."""

    def __init__(self, random, schedule, number):
        self.random, self.schedule, self.number = random, schedule, number

    def __getattr__(self, primitive):
        return lambda *arguments: getattr(self.schedule, primitive)(*arguments, kernel=self.number)

    @property
    def kernel(self):
        return self.schedule.kernels[self.number]

    def pick(self, options):
        if not (options := list(options)):
            raise ScheduleError("nothing to pick")
        return self.random.choice(options)

    def serial(self):
        return self.pick(loop.name for loop in reversed(self.kernel.nest.having(Mode.SERIAL)))

    def piece(self, factors=FACTORS):
        """A serial loop, or the inner part of one."""
        return self.split(self.serial(), self.pick(factors))[1] if self.random.random() < 0.75 else self.serial()

    def position(self):
        return self.pick([None, *self.loops()])

    def computed(self):
        return self.pick(name for name, node in self.kernel.tensors.items() if node.operands)

    def in_memory(self):
        read = [name for name, node in self.kernel.tensors.items() if isinstance(node, Stored)]
        return self.pick([*read, *(write.buffer.name for write in self.kernel.writes)])


def _split(s):
    s.split(s.serial(), s.pick(FACTORS))


def _merge(s):
    s.merge(s.serial(), s.serial())


def _reorder(s):
    loops = [loop.name for loop, mode in s.kernel.nest.modes.items() if mode is not Mode.VECTOR]
    s.reorder(*s.random.sample(loops, s.pick(range(min(2, len(loops)), len(loops) + 1))))


def _reverse(s):
    s.reverse(s.pick(s.loops()))


def _grid(s):
    s.bind(s.serial(), "grid")


def _threads(s):
    s.bind(s.piece(), "thread")


def _cluster(s):
    s.bind(s.piece([2, 4, 3, 8, 16]), "cluster")


def _vectorize(s):
    s.vectorize(s.piece([4, 2, 8, 16]))


def _window(s):
    width = s.pick([4, 8, 2])
    s.vectorize(s.split(s.align(s.serial(), s.in_memory(), width), width)[1])


def _unroll(s):
    s.unroll(s.split(s.serial(), s.pick([2, 3, 4]))[1])


def _compute_at(s):
    s.compute_at(s.pick(s.kernel.tensors), s.position())


def _share(s):
    name = s.computed()
    s.compute_at(name, s.position())
    s.store_at(name, "shared")


def _cache(s):
    s.cache(s.in_memory(), s.pick(["register", "shared"]), s.position())


def _stream(s):
    s.stream(s.in_memory())


def _rfactor(s):
    reduction, memory = s.pick(s.kernel.reductions), s.pick(["register", "global"])
    loop = s.pick(loop.name for loop in s.kernel.nest.loops if s.kernel.folds(reduction, loop))
    loop = s.pick(s.split(loop, s.pick(FACTORS))) if s.random.random() < 0.6 else loop
    s.rfactor(reduction.name, loop, memory)
    if memory == "global" and s.random.random() < 0.6:
        s.bind(loop, "grid")


def _cut(s):
    s.store_at(s.computed(), "global")


def _separate(s):
    s.separate(s.pick(write.buffer.name for write in s.kernel.writes))


def _merge_reductions(s):
    s.merge_reductions(s.pick(s.reductions()[1:]))


GRAPH_MOVES = (_merge_reductions, _merge_reductions, _cut, _separate)
LOOP_MOVES = (
    *(_split, _merge, _reorder, _grid, _threads, _vectorize, _compute_at, _cache, _rfactor) * 2,
    *(_threads, _reverse, _cluster, _window, _unroll, _share, _stream),
)
STYLES = (from_the_space, from_primitives, from_the_space, from_primitives, from_both)
