"""The rule for the fastest axes: how wide a thread's vectors are, and what to do where rows are not aligned."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import pairwise

from autofuse.ir.device import WARP
from autofuse.ir.domain import Access
from autofuse.ir.index import Var
from autofuse.ir.signature import MAX_ALIGNMENT
from autofuse.ir.vectors import WORD, run_of
from autofuse.space.dealer import Dealer, next_power, size
from autofuse.space.structure import SHORT, volume

WIDTHS = (1, 2, 4, 8, 16)
WHOLE_ROW = 16  # elements; a thread can take several rows this short as one run of vectors
STAGED_ROW = 1024  # bytes; a ragged row this short goes through shared memory by default
MOST_LANES = 128


@dataclass
class Vectors:
    across: frozenset[Var] = frozenset()  # the axes of a second fastest loop, if operands disagree on the fastest
    staged: list[Access] = field(default_factory=list)  # what goes through shared memory
    needs_whole_rows: bool = False  # in a block, so that what it stages is one unbroken range
    words: int = 1  # the registers that the major inputs take for one vector


def deal_vectors(dealer: Dealer) -> Vectors:
    structure, fastest, second = dealer.structure, dealer.left[0], dealer.second_fastest()
    vectors = Vectors(dealer.axes_of(second) if second else frozenset())
    ideal = MAX_ALIGNMENT // structure.itemsize
    if not structure.reductions:  # too little work to give each multiprocessor a warp of full vectors
        ideal = min(ideal, max(volume(structure.axes) // (WARP * dealer.device.processors), 2))
    elif dealer.is_outer(fastest):  # or to share a few columns out, even with 16 loads for each thread
        ideal = min(ideal, volume(structure.axes) // (16 * 256 * dealer.device.processors))
        if structure.reused and volume(structure.spread) > SHORT:  # threads exchange a result for every lane
            ideal = min(ideal, 4 if structure.itemsize > 2 or volume(structure.spread) < 4096 else 2)
    width = dealer.choose.number("vector", WIDTHS, ideal)
    if width > 1 and dealer.leading(fastest):
        _along_fastest(dealer, vectors, fastest, width)
    if second and second in dealer.left and dealer.leading(second):
        _along_second(dealer, vectors, second, width)
    lanes = size(*dealer.layers.vectors)
    inputs = {access.buffer for access in structure.major if not access.is_write}
    vectors.words = max(sum(-(-lanes * buffer.dtype.itemsize // 4) for buffer in inputs), 1)
    return vectors


def _along_fastest(dealer: Dealer, vectors: Vectors, fastest: Var, width: int) -> None:
    itemsize, leading, layer = dealer.structure.itemsize, dealer.leading(fastest), dealer.layers.vectors
    proved = {access: _proved_width(dealer, access, fastest) for access in leading}
    ragged = [access for access in leading if proved[access] < width]
    # Lanes that are stored one by one would each write a piece of a sector, so large results bound the width.
    stored = [proved[access] for access in leading if access.is_write and dealer.structure.is_large(access)]
    narrow = min(width, max(stored or proved.values()), next_power(size(fastest)))
    ragged.sort(key=lambda access: not access.is_write)
    if not ragged:
        dealer.take(fastest, narrow, layer)
        return
    following = dealer.left[1] if len(dealer.left) > 1 and dealer.is_outer(dealer.left[1]) else None
    is_fixed, row_bytes = isinstance(fastest.extent, int), size(fastest) * itemsize
    is_packed = following is not None and is_fixed and dealer.continues(fastest, following, ragged)
    is_dense = is_packed and all(dealer.continues(*pair, ragged) for pair in pairwise(dealer.left))
    can_stage = is_dense and all(map(dealer.is_outer, dealer.left[1:])) and all(_is_plain(dealer, a) for a in ragged)
    if narrow * itemsize >= 8 and (narrow == width or row_bytes < 4 * STAGED_ROW or dealer.structure.reductions):
        default = "narrow"
    elif can_stage and row_bytes <= STAGED_ROW and not dealer.structure.crossing:
        default = "whole" if row_bytes <= 12 and not any(access.is_write for access in ragged) else "stage"
    else:
        default = "window" if row_bytes >= 256 and not all(access.is_write for access in leading) else "narrow"
    way = dealer.choose.pick("ragged", ("narrow", "window", "whole", "stage"), default)
    if way == "window" and (window := _window(dealer, fastest, ragged[0], width)):
        dealer.take(window, width, layer)
    elif way == "window" and itemsize < WORD and not stored:  # each load takes a window of its own
        dealer.take(fastest, width, layer)
    elif way == "whole" and is_packed and size(fastest) <= WHOLE_ROW:
        rows = width // math.gcd(width, size(fastest))
        dealer.take_all(fastest, layer)
        dealer.take(following, rows, layer)
    else:
        if way == "stage" and is_fixed and row_bytes <= 8 * STAGED_ROW:
            vectors.staged, vectors.needs_whole_rows = ragged, True
        dealer.take(fastest, narrow if narrow * itemsize >= 4 else 1, layer)


def _window(dealer: Dealer, fastest: Var, access: Access, width: int) -> Var | None:
    possible = access.buffer.alignment // access.buffer.dtype.itemsize
    made = dealer.attempt("align", fastest, access.buffer.name, min(width, possible))
    if made:
        dealer.replace(fastest, made[0])
    return made[0] if made else None


def _along_second(dealer: Dealer, vectors: Vectors, second: Var, width: int) -> None:
    """A thread transposes a small tile in its registers or, failing vectors, the block does so in shared memory."""
    lagging, layer = dealer.leading(second), dealer.layers.vectors
    is_short = isinstance(second.extent, int) and second.extent <= WHOLE_ROW
    proved = min(width, max(_proved_width(dealer, access, second) for access in lagging))
    stageable = [access for access in lagging if not access.is_write and _is_plain(dealer, access)]
    is_square = not is_short and volume(dealer.structure.order[:1]) >= WHOLE_ROW
    can_stage = stageable and is_square and not dealer.structure.reductions and not vectors.staged
    if can_stage and dealer.choose.flag("transpose_in_shared", proved * dealer.structure.itemsize < 8):
        vectors.staged = stageable
        return
    count = size(second) if is_short else dealer.choose.number("second_vector", WIDTHS, proved)
    if count * size(*layer) <= MOST_LANES:
        dealer.take(second, count, layer)


def _proved_width(dealer: Dealer, access: Access, loop: Var) -> int:
    """The widest vectors along `loop` whose alignment can be proved. Past 16 bytes a vector is just several."""
    itemsize = access.buffer.dtype.itemsize
    run = run_of(dealer.address(access).without([loop]), (), itemsize, access.buffer.alignment)
    width = math.gcd(run.width, run.lead) if access.is_write else run.width
    return WIDTHS[-1] if width * itemsize == MAX_ALIGNMENT else width


def _is_plain(dealer: Dealer, access: Access) -> bool:
    """Whether it is its tensor's only access, and linear in every loop."""
    address = dealer.address(access)
    is_only = sum(other.buffer is access.buffer for other in dealer.kernel.accesses) == 1
    is_linear = all(address.stride(loop) is not None for loop in address.variables)
    return is_only and is_linear and not address.has_lookups and not (access.is_write and access.buffer.role == "input")
