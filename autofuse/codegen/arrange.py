"""From stages to a tree of statements.

A stage is placed in the outermost body where its outer loops are open, ahead of all that needs it. Stages that are
ready at the same time share their loops, so a pass over the data ends only where a reduction's result is needed.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from autofuse.codegen.exchange import Exchange
from autofuse.codegen.folds import Fold
from autofuse.codegen.frame import Frame
from autofuse.codegen.loops import Assign, For, If, OpenMailbox, Pin, Receive, Send, Statement, Synchronize, walk
from autofuse.codegen.stages import Stage
from autofuse.codegen.transfers import Packed
from autofuse.ir.graph import postorder
from autofuse.ir.index import Var
from autofuse.ir.vectors import WORD

Tasks = Mapping[Stage, tuple[Var, ...]]  # each with the loops that it has yet to enter


def arrange(frame: Frame, results: Sequence[Stage]) -> list[Statement]:
    return _with_cluster_start(_body(frame, {}, frozenset(), frozenset(), results))


def _body(
    frame: Frame, passing: Tasks, open_loops: frozenset[Var], done: frozenset[Stage], results: Sequence[Stage] = ()
) -> list[Statement]:
    """`passing` are the stages that started further out and run through this body."""
    needed = postorder([*passing, *results], lambda stage: [need for need in stage.needs if need not in done])
    local = {stage for stage in needed if stage not in passing and stage.outer <= open_loops}
    waits: dict[Stage, frozenset[Stage]] = {}
    for stage in needed:
        waits[stage] = frozenset().union(*({need} if need in local else waits.get(need, ()) for need in stage.needs))
    pending = {stage: passing.get(stage, stage.loops) for stage in needed if stage in local or stage in passing}
    statements: list[Statement] = []
    unpacked: set[Stage] = set()
    while pending:
        ready = [stage for stage in pending if waits[stage] <= done]
        batch = [stage for stage in ready if stage.early and stage in local] or ready
        starting = [stage for stage in batch if stage in local]
        used = frozenset().union(*(waits[stage] for stage in batch))
        statements += [Pin(stage.array) for stage in needed if stage in used & unpacked and isinstance(stage, Packed)]
        unpacked |= {stage for stage in used if isinstance(stage, Packed) and stage.array.dtype.itemsize < WORD}
        statements += _once(part for stage in starting for part in stage.before(bool(open_loops)))
        statements += _together(frame, {stage: pending.pop(stage) for stage in batch}, open_loops, done)
        statements += _once(part for stage in starting for part in stage.after())
        statements += _exchanges(frame, starting, bool(open_loops))
        done |= set(starting)
    return statements


def _together(frame: Frame, tasks: Tasks, open_loops: frozenset[Var], done: frozenset[Stage]) -> list[Statement]:
    statements = _fused([part for stage, loops in tasks.items() if not loops for part in stage.body()])
    for loop in dict.fromkeys(loops[0] for loops in tasks.values() if loops):
        entering = {stage: loops[1:] for stage, loops in tasks.items() if loops and loops[0] == loop}
        statements.append(For(loop, frame.modes[loop], _body(frame, entering, open_loops | {loop}, done)))
    return statements


def _fused(statements: Sequence[Statement]) -> list[Statement]:
    """Joins neighbouring assignments, which then share their subexpressions and read before any of them writes."""
    fused: list[Statement] = []
    for statement in statements:
        match fused[-1:], statement:
            case [Assign() as last], Assign():
                fused[-1] = Assign(last.stores + statement.stores)
            case [If(otherwise=[]) as last], If(otherwise=[]) if last.mask == statement.mask:
                fused[-1] = If(last.mask, _fused(last.body + statement.body))
            case _:
                fused.append(statement)
    return fused


def _once(parts: Iterable[Statement]) -> list[Statement]:
    """One barrier serves all the stages of a batch."""
    statements: list[Statement] = []
    for part in parts:
        if not (isinstance(part, Synchronize) and part in statements):
            statements.append(part)
    return statements


def _exchanges(frame: Frame, stages: Sequence[Stage], is_in_loop: bool) -> list[Statement]:
    groups: dict[tuple[Var, ...], list[Fold]] = {}
    for stage in stages:
        if isinstance(stage, Fold) and stage.across:
            groups.setdefault(stage.across, []).append(stage)
    return [part for folds in groups.values() for part in Exchange(frame, folds).statements(is_in_loop)]


def _with_cluster_start(statements: list[Statement]) -> list[Statement]:
    """Waits for the other blocks to open their mailboxes as late as it can: just ahead of the first write to one."""
    opening = [OpenMailbox(part.mailbox) for part in walk(statements) if isinstance(part, Receive)]
    if not opening:
        return statements
    first = next(n for n, statement in enumerate(statements) if any(isinstance(p, Send) for p in walk([statement])))
    announce, wait = Synchronize("cluster_announce"), Synchronize("cluster_wait")
    return [*opening, announce, *statements[:first], wait, *statements[first:]]
