"""Moving a thread's elements between memory and registers, in the widest vectors that can be proved."""

from __future__ import annotations

from collections.abc import Sequence

from autofuse.codegen.frame import Frame, position_in
from autofuse.codegen.loops import (
    Array,
    Assign,
    Convert,
    Prefetch,
    Read,
    Realign,
    Statement,
    StoreVector,
    Transfer,
    Value,
    guarded,
    repeated,
)
from autofuse.codegen.stages import Stage, Tile, declared, hoisted
from autofuse.ir.conditions import Mask, inside, mask_of, over
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import greatest, product
from autofuse.ir.index import Index, Var, delinearize
from autofuse.ir.vectors import WORD, Run, realigned_width, run_of

MOST_HELD = 4096  # elements
PREFETCHED_BYTES = {"cuda": 32, "cpu": 64}  # by one instruction


def hold(frame: Frame, name: str, element: Read, slots: Sequence[Var]) -> Read:
    """`element` by way of registers, which hold it for every iteration of `slots`."""
    array = element.array
    run = _run(frame, array, element.index, slots)
    if run and product(greatest(slot.extent) for slot in slots) <= MOST_HELD:
        if width := realigned_width(run, array.dtype.itemsize, array.alignment):
            return Realigned(frame, name, element, slots, run, width).result
        if _is_vector(array, run.width):
            return Fetch(frame, name, element, slots, run).result
    return Tile(frame, name, element, slots).result


def _run(frame: Frame, array: Array, address: Index, loops: Sequence[Var]) -> Run | None:
    run = run_of(address, frame.vectors(loops), array.dtype.itemsize, array.alignment)
    return run if frame.is_gpu and run.loops else None


def _is_vector(array: Array, width: int) -> bool:
    return width > 1 and width * array.dtype.itemsize >= WORD


def _for_run(mask: Mask, loops: Sequence[Var], *, every: bool) -> list[Index | None]:
    return [over(condition, loops, every=every) for condition in mask]


class Packed(Stage):
    """Holds a run of elements for each iteration of the other `slots`, packed as they are in memory.

    A lane that is masked off may hold any bits from within the array: whatever uses it is masked off too.
    """

    early = True

    def __init__(self, frame: Frame, name: str, element: Read, slots: Sequence[Var], run: Run) -> None:
        rows = [slot for slot in slots if slot not in run.loops]
        super().__init__(frame, set(frame.serial(element.variables)) - set(slots), rows, [element])
        self.element, self.run = element, run
        self.pitch = -(-(run.lead + run.length) // run.width) * run.width
        sizes = [greatest(row.extent) for row in rows]
        self.row_start = position_in(rows, sizes) * self.pitch
        size = product([*sizes, self.pitch])
        self.array = Array(frame.name(name), element.array.dtype, "register", size, is_packed=True, stage=self)

    @property
    def result(self) -> Read:
        return Read(self.array, self.row_start + self.run.lead + position_in(self.run.loops))

    def before(self, is_in_loop: bool) -> list[Statement]:
        return declared(self.array)


class Realigned(Packed):
    """A run whose alignment is known only at run time: the vectors around it are loaded, and shifted into place."""

    def __init__(self, frame: Frame, name: str, element: Read, slots: Sequence[Var], run: Run, width: int) -> None:
        self.shift = run.start % width
        around = Run(run.loops, run.length + width, run.start - self.shift, width, 0)
        self.hull = Fetch(frame, f"{name}_hull", element, slots, around)
        super().__init__(frame, name, element, slots, Run(run.loops, run.length, run.start, width, 0))
        self.needs.append(self.hull)

    def body(self) -> list[Statement]:
        hull = self.hull
        return [
            Realign(self.array, self.row_start, hull.array, hull.row_start, self.shift, self.run.length, hull.run.width)
        ]


class Fetch(Packed):
    """Loads the aligned hull of each run."""

    def body(self) -> list[Statement]:
        run, source = self.run, self.element.array
        some = _for_run(self.element.mask, run.loops, every=False)
        all_or_none = None not in some and some == _for_run(self.element.mask, run.loops, every=True)
        is_wanted = all_or_none and run.length == product(loop.extent for loop in run.loops)
        statements: list[Statement] = []
        for chunk in range(0, self.pitch, run.width):
            first, last = max(chunk, run.lead), min(chunk + run.width, run.lead + run.length) - 1
            width = max(WORD // source.dtype.itemsize, 1)
            while first // width != last // width:
                width *= 2
            start = first // width * width
            is_safe = is_wanted and last - first + 1 == width
            address, slot = run.start + (start - run.lead), self.row_start + start
            statements += load_vector(self.frame, self.array, slot, source, address, width, is_safe)
        return guarded(mask_of(condition for condition in some if condition), statements)


def load_vector(
    frame: Frame, target: Array, slot: Index, source: Array, address: Index, width: int, is_safe: bool = False
) -> list[Statement]:
    """One aligned vector. Unless it `is_safe`, one that sticks out of `source` is read element by element."""
    whole: list[Statement] = [Transfer(target, slot, source, address, width)]
    if is_safe:
        return whole
    lane = frame.counter("lane", width)
    element = address + Index.of(lane)
    low, high = source.address_range
    scalar: list[Statement] = [Assign([(target, slot + Index.of(lane), Read(source, element))])]
    return whole_or_edge(mask_of([element - low, -element + high]), [lane], whole, scalar)


def whole_or_edge(mask: Mask, lanes: Sequence[Var], whole: list[Statement], scalar: list[Statement]) -> list[Statement]:
    """`whole` where `mask` holds for all `lanes`. Elsewhere `scalar`, for each lane for which it does."""
    every, some = _for_run(mask, lanes, every=True), _for_run(mask, lanes, every=False)
    edge = guarded(mask, scalar)
    for lane in reversed(lanes):
        edge = repeated(lane, edge)
    if None in every:
        return edge
    edge = [] if every == some else guarded(mask_of(condition for condition in some if condition), edge)
    return guarded(mask_of(condition for condition in every if condition), whole, edge)


class FetchAhead(Stage):
    """Asks the caches for what `element` will be, `distance` iterations of `loop` from now."""

    def __init__(self, frame: Frame, element: Read, loop: Var, distance: int) -> None:
        array, later = element.array, {loop: Index.of(loop) + distance}
        run = run_of(element.index, frame.vectors(element.variables), array.dtype.itemsize, array.alignment)
        super().__init__(frame, (), [own for own in frame.serial(element.variables) if own not in run.loops], ())
        step = PREFETCHED_BYTES[frame.kernel.device.target] // array.dtype.itemsize
        self.addresses = [run.start.substitute(later) + offset for offset in range(0, run.length, step)]
        self.array, self.is_ahead = array, inside(later[loop], loop.extent)

    def body(self) -> list[Statement]:
        low, high = self.array.address_range
        is_ahead, statements = mask_of(self.is_ahead), list[Statement]()
        for address in self.addresses:
            in_range = tuple(guard for guard in mask_of([address - low, -address + high]) if guard not in is_ahead)
            statements += guarded(in_range, [Prefetch(self.array, address)])
        return guarded(is_ahead, statements)


class Store(Stage):
    """Writes `value` to `array` in each iteration of `loops` for which `mask` holds."""

    def __init__(
        self,
        frame: Frame,
        array: Array,
        address: Index,
        value: Value,
        mask: Mask,
        loops: Sequence[Var],
        outer: Sequence[Var] = (),
    ) -> None:
        if (
            isinstance(value, Convert)
            and value.target is array.dtype
            and value.operands[0].dtype is DType.FLOAT32 is value.dtype
        ):
            value = value.operands[0]  # storing rounds it
        self.array, self.address, self.mask = array, address, mask
        run = _run(frame, array, address, loops)
        self.run = run if run and _is_vector(array, run.exact_width) else None
        if self.run:
            lanes = frame.vectors(loops)
            self.rows = [lane for lane in lanes if lane not in self.run.loops]
            value = Tile(frame, f"{array.name}_lanes", value, [*self.rows, *self.run.loops], [*loops, *outer]).result
            loops = [loop for loop in loops if loop not in lanes]
        self.value = hoisted(frame, value)
        super().__init__(frame, outer, loops, [self.value])

    def body(self) -> list[Statement]:
        scalar: list[Statement] = [Assign([(self.array, self.address, self.value)])]
        run, tile = self.run, self.value
        if run is None:
            return guarded(self.mask, scalar)
        assert isinstance(tile, Read)
        sizes = [loop.extent for loop in run.loops]

        def lane(number: int) -> Read:
            place = dict(zip(run.loops, delinearize(Index.of(number), sizes), strict=True))
            return Read(tile.array, tile.index.substitute(place))

        whole: list[Statement] = [
            StoreVector(self.array, run.start + first, [lane(first + offset) for offset in range(run.exact_width)])
            for first in range(0, run.length, run.exact_width)
        ]
        return self.frame.nested(self.rows, whole_or_edge(self.mask, run.loops, whole, scalar))
