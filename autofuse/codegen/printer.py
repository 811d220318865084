"""The loop IR as text. C and CUDA differ only in their pragmas; the statements that only a GPU has never reach C."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from autofuse.codegen import spelling
from autofuse.codegen.loops import (
    Apply,
    Argument,
    Array,
    Assign,
    CheckedIndex,
    Convert,
    Declare,
    For,
    Holds,
    If,
    IndexValue,
    Number,
    OpenMailbox,
    Pin,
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
    walk,
)
from autofuse.codegen.spelling import extent_text, integer_type, magnitude, storage_type, to_storage, value_type
from autofuse.ir.conditions import Mask, always, interior_along
from autofuse.ir.dtypes import DType
from autofuse.ir.graph import postorder
from autofuse.ir.index import Index, Lookup, Var
from autofuse.ir.nest import Mode
from autofuse.ir.ops import OPS
from autofuse.ir.vectors import WORD


class Printer:
    def __init__(self, is_gpu: bool) -> None:
        self.is_gpu = is_gpu
        self.lines: list[str] = []
        self._depth = 0
        self._count = 0
        self._names: dict[Value, str] = {}  # what has been computed since memory last changed
        self._known: dict[Index, bool] = {}
        self._unrolled: list[Var] = []

    def line(self, text: str) -> None:
        self.lines.append(text if text.startswith("#") else "  " * self._depth + text)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{")
        self._depth += 1
        self._names = {}
        yield
        self._names = {}
        self._depth -= 1
        self.line("}")

    def counter_type(self, largest: int) -> str:
        return integer_type(largest) if self.is_gpu else "int64_t"

    def index(self, index: Index) -> str:
        return spelling.index_text(index, self._lookup)

    def statements(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            self._statement(statement)
            self._names = {}

    def _statement(self, statement: Statement) -> None:
        match statement:
            case For():
                self._loop(statement)
            case If():
                self._branch(statement)
            case Declare(array=array) if array.is_packed:
                self.line(f"uint32_t {array.name}[{_words(array, array.size)}] = {{}};")
            case Declare(array=array):
                self.line(f"{storage_type(array.dtype)} {array.name}[{array.size}];")
            case Assign():
                self._assign(statement)
            case Transfer(target=target, source=source, width=width) if target.is_packed:
                words, address = (
                    self._word(target, statement.target_index),
                    self._address(source, statement.source_index),
                )
                self.line(f"{_vector_access('load', source, width)}({words}, {address});")
            case Transfer(target=target, source=source, width=width):
                address, words = (
                    self._address(target, statement.target_index),
                    self._word(source, statement.source_index),
                )
                self.line(f"{_vector_access('store', target, width)}({address}, {words});")
            case Realign(target=target, source=source):
                places = self._word(target, statement.target_index), self._word(source, statement.source_index)
                sizes = f"{_words(target, statement.length)}, {_words(target, statement.width)}"
                self.line(
                    f"af_realign<{sizes}>({', '.join(places)}, {self.index(statement.shift * target.dtype.itemsize)});"
                )
            case StoreVector():
                self._store_vector(statement)
            case Pin(array=array):
                self.line("#pragma unroll")
                self.line(f"for (int word = 0; word < {_words(array, array.size)}; word++) af_pin({array.name}[word]);")
            case Prefetch(array=array, index=index):
                self.line(f"af_prefetch({self._address(array, index)});")
            case OpenMailbox(mailbox=mailbox):
                self.line(f"uint32_t {mailbox.name}_uses = 0;")
                self.line(f"if (thread == 0) af_open_mailbox({mailbox.name});")
            case Send(stores=stores, rank=rank, mailbox=mailbox):
                for array, index, value in stores:
                    arguments = self._address(array, index), self.index(rank), mailbox.name, self._value(value)
                    self.line(f"af_send<{storage_type(array.dtype)}>({', '.join(arguments)});")
            case Receive(mailbox=mailbox, size=size):
                self.line(f"af_receive({mailbox.name}, {extent_text(size)}, {mailbox.name}_uses++ & 1);")
            case Synchronize(kind=kind):
                self.line(f"af_{kind}();")

    def _loop(self, statement: For) -> None:
        loop, extent = statement.loop, statement.loop.extent
        unrolled = statement.mode is Mode.UNROLLED or (statement.mode is Mode.VECTOR and self.is_gpu)
        kind = self.counter_type(magnitude(extent))
        stop, known, outside = extent_text(extent), self._known, self._unrolled
        if statement.limit:
            count = self.index(statement.limit.without([loop]) + 1)
            stop, self._known = f"({count} < {stop} ? {count} : {stop})", known | {statement.limit: True}
        self._unrolled = [*outside, loop] if unrolled else outside
        if self.is_gpu:
            self.line("#pragma unroll" if unrolled else "#pragma unroll 1")
        elif unrolled:
            self.line(f"#pragma GCC unroll {extent}")
        elif statement.mode is Mode.VECTOR and _is_simd(statement):
            self.line("#pragma omp simd")
        with self.block(f"for ({kind} {loop} = 0; {loop} < {stop}; {loop}++)"):
            if not self.is_gpu and not unrolled and _accumulates_floats(statement):
                self.line("af_stay_in_order();")
            self.statements(statement.body)
        self._known, self._unrolled = known, outside

    def _branch(self, statement: If) -> None:
        test, outside = self._mask(statement.mask), self._known
        if test in ("true", "false") and not (statement.implied or statement.excluded):
            return self.statements(statement.body if test == "true" else statement.otherwise)
        self._known = (
            outside
            | dict.fromkeys([*statement.mask, *statement.implied], True)
            | dict.fromkeys(statement.excluded, False)
        )
        with self.block(f"if ({test})"):
            if not self.is_gpu:
                self.line("af_stay_a_branch();")
            self.statements(statement.body)
        self._known = outside
        if statement.otherwise:
            with self.block("else"):
                self.statements(statement.otherwise)

    def _assign(self, statement: Assign) -> None:
        stores = [(array, self.index(index), self._value(value)) for array, index, value in statement.stores]
        for array, index, value in stores:
            stored = to_storage(value, array.dtype)
            if array.is_packed:
                self.line(f"af_set_lane<{storage_type(array.dtype)}>({array.name}, {index}, {stored});")
            else:
                self.line(f"{array.name}[{index}] = {stored};")

    def _store_vector(self, statement: StoreVector) -> None:
        target, dtype = statement.target, statement.target.dtype
        values, words = [self._expression(value) for value in statement.values], self._fresh()
        if dtype in (DType.FLOAT16, DType.BFLOAT16):
            pairs = (f"af_pair_{dtype}({low}, {high})" for low, high in zip(values[::2], values[1::2], strict=True))
            self.line(f"const uint32_t {words}[] = {{{', '.join(pairs)}}};")
        else:
            self.line(f"uint32_t {words}[{_words(target, len(values))}] = {{}};")
            for lane, value in enumerate(values):
                self.line(f"af_set_lane<{storage_type(dtype)}>({words}, {lane}, {to_storage(value, dtype)});")
        self.line(f"{_vector_access('store', target, len(values))}({self._address(target, statement.index)}, {words});")

    def _address(self, array: Array, index: Index) -> str:
        return f"&{array.name}[{self.index(index)}]"

    def _word(self, array: Array, index: Index) -> str:
        return self._address(array, index * array.dtype.itemsize // WORD)

    def _mask(self, mask: Mask) -> str:
        """Leaves out what the enclosing branches decide."""
        if any(self._known.get(condition) is False for condition in mask):
            return "false"
        facts = [fact for fact, holds in self._known.items() if holds]
        undecided = (c for c in mask if not any(c.terms == fact.terms and always(c - fact) for fact in facts))
        return " && ".join(map(self._test, undecided)) or "true"

    def _test(self, condition: Index) -> str:
        """Names the unrolled iterations that are proved to pass, so that the native compiler drops their tests."""
        test = spelling.condition_text(condition, self._lookup)
        for loop in self._unrolled:
            if (interior := interior_along(condition, loop)) is not None:
                return f"({spelling.condition_text(interior, self._lookup)} || {test})"
        return test

    def _lookup(self, lookup: Lookup) -> str:
        return self._value(cast(Value, lookup.source))

    def _fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def _value(self, root: Value) -> str:
        """A name or a literal, after the lines that compute it."""
        for value in postorder([root], lambda value: () if value in self._names else value.children):
            if value not in self._names:
                text = self._expression(value)
                if not isinstance(value, Number | Argument):
                    self.line(f"const {value_type(value.dtype)} {(name := self._fresh())} = {text};")
                    text = name
                self._names[value] = text
        return self._names[root]

    def _expression(self, value: Value) -> str:
        operands = [self._names[operand] for operand in value.operands]
        match value:
            case Number():
                return spelling.literal(value.number, value.dtype)
            case Argument():
                return f"({value.name} != 0)" if value.dtype is DType.BOOL else value.name
            case IndexValue():
                return self.index(value.index)
            case Holds():
                return self._mask(value.mask)
            case Apply():
                dtype = value.operands[-1].dtype
                return str(OPS[value.op].spelling(dtype)).format(*operands, **spelling.placeholders(dtype))
            case Convert():
                return spelling.conversion(operands[0], value.operands[0].dtype, value.target)
            case CheckedIndex():
                return f"af_checked_index({operands[0]}, {extent_text(value.extent)}, {self._mask(value.mask)}, fault)"
            case Shuffle():
                return f"af_shuffle({operands[0]}, {value.flip})"
        assert isinstance(value, Read)
        return self._read(value)

    def _read(self, read: Read) -> str:
        array, index, test = read.array, self.index(read.index), self._mask(read.mask)
        if test != "true":  # element 0 always exists; see af_stay_a_branch
            element = f"({test} ? {array.name}[{index}] : 0)" if self.is_gpu else f"{array.name}[({index}) & -({test})]"
        elif not array.is_packed:
            element = f"{array.name}[{index}]"
        elif array.dtype is DType.BFLOAT16:
            return f"af_lane_bfloat16({array.name}, {index})"
        else:
            element = f"af_lane<{storage_type(array.dtype)}>({array.name}, {index})"
        return spelling.from_storage(element, array.dtype)


def _words(array: Array, elements: int) -> int:
    return -(-elements * array.dtype.itemsize // WORD)


def _vector_access(verb: str, array: Array, width: int) -> str:
    size = width * array.dtype.itemsize
    return f"af_{verb}_last" if array.is_streamed and size == 16 else f"af_{verb}<{size}>"


def _accumulates_floats(loop: For) -> bool:
    """Whether a float passes from one iteration to the next."""
    parts = list(walk(loop.body))
    own = {part.array for part in parts if isinstance(part, Declare)}
    stores = (store for part in parts if isinstance(part, Assign) for store in part.stores)
    return any(
        array.dtype.kind == "f" and array not in own and loop.loop not in at.variables for array, at, _ in stores
    )


def _is_simd(loop: For) -> bool:
    """Whether it is innermost and each iteration writes elements of its own."""
    parts = list(walk(loop.body))
    stores = (index for part in parts if isinstance(part, Assign) for _, index, _ in part.stores)
    return not any(isinstance(part, For | Declare) for part in parts) and all(
        index.stride(loop.loop) for index in stores
    )
