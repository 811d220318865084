"""Random legal schedules: choices in the search space, or sequences of primitives."""

from dataclasses import replace
from functools import cached_property

from autofuse.codegen import lower
from autofuse.errors import ScheduleError
from autofuse.ir.buffers import Stored
from autofuse.ir.device import H100, Device
from autofuse.ir.nest import Mode
from autofuse.ir.schedule import PRIMITIVES, Schedule
from autofuse.space import propose

# Small devices make small arrays take the paths of large ones: several waves, streaming, cache tiles.
DEVICES = {
    "h100": H100,
    "small gpu": replace(H100, processors=2, shared_bytes=2**16, cache_bytes=2**13),
    "turing": Device("cuda", "Tesla T4", 75, 40, 2**16, 1, 2**22),
    "cpu": Device("cpu", "wide", processors=16, vector_bytes=64),
    "small cpu": Device("cpu", "narrow", processors=3, cache_bytes=2**13),
}
FACTORS = (4, 2, 8, 32, 3, 16, 1, 5, 64, 128)


class Draft:
    """A schedule in the making. `choices` and `steps` include the change being tried, so they reproduce a crash."""

    def __init__(self, random, concretize, device):
        self.random, self.choices, self.steps = random, None, []
        self._concretize, self.device = concretize, device

    @cached_property
    def concrete(self):
        return self._concretize()

    @cached_property
    def schedule(self):
        return Schedule(self.concrete, self.device)

    def turn_knobs(self):
        """The default with some knobs turned. A turn may bring up new knobs, which later turns may reach."""
        self.choices = {}
        default = propose(self.concrete, self.device)
        self.schedule, knobs = default.schedule, default.knobs
        lower(self.schedule)  # the default is never refused
        for _ in range(self.random.choice([0, 1, 2, 4, 8, 12])):
            if not (names := [name for name, knob in knobs.items() if len(knob.options) > 1]):
                break
            name, before = self.random.choice(names), self.choices
            self.choices = before | {name: self.random.choice(knobs[name].options)}
            try:
                proposal = propose(self.concrete, self.device, self.choices)
                lower(proposal.schedule)
                self.schedule, knobs = proposal.schedule, proposal.knobs
            except ScheduleError:
                self.choices = before

    def attempt(self, moves, count):
        """Random moves. One that is refused is taken back."""
        schedule = self.schedule
        for _ in range(count if schedule.kernels else 0):
            before = list(schedule.kernels), list(schedule.steps), list(self.steps)
            try:
                self.random.choice(moves)(_Dice(self, self.random.randrange(len(schedule.kernels))))
                lower(schedule)
            except ScheduleError:
                schedule.kernels, schedule.steps, self.steps = before


def from_the_space(draft):
    draft.turn_knobs()


def from_primitives(draft):
    draft.attempt(GRAPH_MOVES, draft.random.choice([0, 0, 1, 2]))
    draft.attempt(LOOP_MOVES, draft.random.randint(1, 14))


def from_both(draft):
    draft.turn_knobs()
    draft.attempt([_reorder, _reverse, _compute_at, _cache, _share, _stream, _prefetch], draft.random.randint(1, 4))


class _Dice:
    """Draws the arguments of primitives, and applies them to one kernel."""

    def __init__(self, draft, number):
        self.draft, self.random, self.schedule, self.number = draft, draft.random, draft.schedule, number

    def __getattr__(self, primitive):
        def apply(*arguments):
            if primitive in PRIMITIVES:
                self.draft.steps.append((primitive, arguments, self.number))
            return getattr(self.schedule, primitive)(*arguments, kernel=self.number)

        return apply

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


def _prefetch(s):
    s.prefetch(s.in_memory(), s.pick(s.loops()), s.pick([1, 2, 5]))


def _occupy(s):
    s.occupy(s.pick([1, 2, 4]))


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
    *(_threads, _reverse, _cluster, _window, _unroll, _share, _stream, _prefetch, _occupy),
)
STYLES = (from_the_space, from_primitives, from_the_space, from_primitives, from_both)
