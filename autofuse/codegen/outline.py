"""The loop IR as Python-like text, for people: loops, guards, barriers, and what each statement reads and writes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from autofuse.codegen.loops import (
    Array,
    Assign,
    For,
    If,
    LoopKernel,
    Number,
    Prefetch,
    Read,
    Realign,
    Receive,
    Send,
    Shuffle,
    Statement,
    StoreVector,
    Synchronize,
    Transfer,
    Value,
)
from autofuse.ir.graph import postorder
from autofuse.ir.index import Index


def outline(kernel: LoopKernel) -> str:
    lines, depth = [f"def {kernel.name}():"], 1
    for loop, (mode, _) in kernel.bound.items():
        lines.append(f"{'    ' * depth}for {loop} in {mode}({loop.extent}):")
        depth += 1
    return "\n".join([*lines, *("    " * depth + line for line in _lines(kernel.body))])


def _lines(statements: Sequence[Statement]) -> Iterator[str]:
    for statement in statements:
        match statement:
            case For():
                yield from _block(f"for {statement.loop} in {statement.mode}({statement.loop.extent})", statement.body)
            case If():
                yield from _block(f"if {' and '.join(map(_condition, statement.mask)) or True}", statement.body)
                if statement.otherwise:
                    yield from _block("else", statement.otherwise)
            case Assign(stores=stores) | Send(stores=stores):
                peer = f"  # in block {statement.rank}" if isinstance(statement, Send) else ""
                yield from (f"{_element(array, index)} = {_summary([value])}{peer}" for array, index, value in stores)
            case Receive():
                yield "receive()"
            case Prefetch():
                yield f"prefetch({_element(statement.array, statement.index)})"
            case Transfer(width=width):
                target = _element(statement.target, statement.target_index, width)
                yield f"{target} = {_element(statement.source, statement.source_index, width)}"
            case Realign(length=length):
                source = _element(statement.source, statement.source_index + statement.shift, length)
                yield f"{_element(statement.target, statement.target_index, length)} = {source}"
            case StoreVector(values=values):
                yield f"{_element(statement.target, statement.index, len(values))} = {_summary(values[:1])}, ..."
            case Synchronize():
                yield f"{statement.kind}()"


def _block(head: str, body: Sequence[Statement]) -> Iterator[str]:
    yield f"{head}:"
    yield from ("    " + line for line in _lines(body))


def _condition(condition: Index) -> str:
    is_limit = all(isinstance(scale, int) and scale < 0 for scale in condition.terms.values())
    return f"{-Index(condition.terms)} < {(condition + 1).offset}" if is_limit else f"{condition} >= 0"


def _element(array: Array, index: Index, width: int = 1) -> str:
    if array.memory == "register" and array.size == 1:
        return array.name
    return f"{array.name}[{index}{f' : +{width}' if width > 1 else ''}]"


def _summary(roots: Sequence[Value]) -> str:
    values = postorder(roots, lambda value: value.children)
    reads = ", ".join(dict.fromkeys(_element(value.array, value.index) for value in values if isinstance(value, Read)))
    if len(values) == 1:
        return repr(values[0].number) if isinstance(values[0], Number) else reads or "f()"
    return f"{'shuffle' if any(isinstance(value, Shuffle) for value in values) else 'f'}({reads})"
