"""The stand-in for an array while a function is traced."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autofuse.errors import TraceError
from autofuse.frontend.arguments import ArrayInfo
from autofuse.frontend.memory import Step, Storage
from autofuse.frontend.scalar import Traced
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import product
from autofuse.ir.graph import Node, Shape

if TYPE_CHECKING:
    from autofuse.frontend.recording import Recording


class Array(Traced):
    """`example_strides` are those that NumPy's array would have in the traced call. They decide only what aliases."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self,
        recording: Recording,
        storage: Storage,
        example_strides: Sequence[int],
        steps: tuple[Step, ...] = (),
        *,
        writable: bool = True,
    ) -> None:
        self.recording, self.storage, self.steps = recording, storage, steps
        self.example_strides, self.writable = tuple(example_strides), writable
        self.is_scalar = False  # whether NumPy would have returned one of its immutable scalars
        self.order: tuple[int, ...] | None = None  # the memory order that the user asked for, if any
        self._read: tuple[Node, Node] | None = None  # the storage's value when last read, and the result

    @property
    def node(self) -> Node:
        """The current value."""
        if not self._read or self._read[0] is not self.storage.value:
            self._read = self.storage.value, self._chain()[-1]
        return self._read[1]

    @property
    def extents(self) -> Shape:
        return tuple(map(self.recording.sizes.simplify, self.node.shape))

    @property
    def element(self) -> DType:
        return self.storage.info.dtype if self.storage.info and not self.steps else self.node.dtype

    @property
    def example_shape(self) -> tuple[int, ...]:
        return tuple(map(self.recording.sizes.value, self.node.shape))

    def outline(self) -> np.ndarray[Any, Any]:
        """A NumPy array with the example layout and no elements to read."""
        return ArrayInfo(self.element, self.example_shape, self.example_strides, writable=self.writable).outline()

    def viewed(self, step: Step, example_strides: Sequence[int]) -> Array:
        storage, node = self.storage, self.node
        if self.is_scalar:
            storage = Storage(lambda: node)
        writable = self.writable and step.write is not None
        view = Array(self.recording, storage, example_strides, (*self.steps, step), writable=writable)
        view._read = storage.value, step.read(node)
        view.is_scalar = self.is_scalar and writable and not view.ndim
        return view

    def store(self, value: Node) -> None:
        """Overwrites every element. `value` has this array's dtype and broadcasts to its shape."""
        if self.is_scalar:
            raise TypeError(f"a NumPy {self.dtype} scalar cannot be changed in place")
        if not self.writable:
            raise ValueError("assignment destination is read-only")
        value = self.recording.builder.broadcast(value, self.node.shape)
        if value is not self.node:  # the second half of `x[1:] += 1` assigns the slice to itself
            for step, source in reversed(list(zip(self.steps, self._chain(), strict=False))):
                assert step.write
                value = step.write(source, value)
            self.recording.write(self.storage, value)

    def _chain(self) -> list[Node]:
        nodes = [self.storage.value]
        for step in self.steps:
            nodes.append(step.read(nodes[-1]))
        return nodes

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element.numpy

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self.recording.host.size, self.node.shape))

    @shape.setter
    def shape(self, shape: Any) -> None:
        raise self.recording.refusal("assigning to .shape is not supported. Use x = x.reshape(shape)")

    @property
    def ndim(self) -> int:
        return len(self.example_strides)

    @property
    def size(self) -> Any:
        return self.recording.host.size(product(self.node.shape))

    @property
    def itemsize(self) -> int:
        return self.element.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def device(self) -> str:
        """Good for `device=`, which is ignored: everything lives where the arguments do."""
        return "cpu"

    @property
    def strides(self) -> tuple[int, ...]:
        self.recording.pins_layout = True
        return self.outline().strides

    @property
    def flags(self) -> Any:
        self.recording.pins_layout = True
        return self.outline().flags

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return self.recording.watcher.lift(np)

    def __len__(self) -> int:
        return operator.index(self.length())

    def length(self) -> Any:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: Any) -> Array:
        return self._call(operator.getitem, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._call(operator.setitem, key, value)

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.recording.known_value(self, "conversion to a real array or scalar"), dtype)

    def __index__(self) -> int:
        if self.ndim or self.element.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return int(self.recording.known_value(self, "use as a Python integer"))

    def __repr__(self) -> str:
        return f"traced {self.element}{list(self.example_shape)}"

    def __format__(self, specification: str) -> str:
        return format(self.recording.known_value(self, "format()"), specification) if specification else repr(self)

    def __copy__(self, memo: Any = None) -> Array:
        return self.copy("K")

    __deepcopy__ = __copy__

    def __round__(self, digits: int | None = None) -> Array:
        rounded = self._call(np.round, digits or 0)
        return rounded.astype(np.int64) if digits is None else rounded

    def astype(
        self, dtype: Any, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
    ) -> Array:
        return self._call(np.ndarray.astype, dtype, order, casting, copy=copy)

    def copy(self, order: str = "C") -> Array:
        return self.astype(self.dtype, order) if self.is_scalar else self._call(np.copy, order)

    def reshape(self, *shape: Any, **options: Any) -> Array:
        return self._call(np.reshape, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Array:
        return self._call(np.transpose, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Array:
        return self._call(np.ndarray.flatten, order)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Array:
        return self._call(np.clip, min, max, out)

    def fill(self, value: Any) -> None:
        self[...] = value

    def conjugate(self) -> Array:
        return self

    conj = conjugate

    @property
    def flat(self) -> _Flat:
        return _Flat(self)

    def to_device(self, device: Any, *, stream: Any = None) -> Array:
        return self

    def __getattr__(self, name: str) -> Any:
        if name in _PROPERTIES:
            return self._call(_PROPERTIES[name])
        if name in _METHODS:
            return lambda *args, **kwargs: self._call(getattr(np, name), *args, **kwargs)
        if not name.startswith("_") and callable(method := getattr(np.ndarray, name, None)):
            return lambda *args, **kwargs: self._call(method, *args, **kwargs)
        if name.startswith("_"):
            raise AttributeError(name)
        raise _MissingAttributeError(
            f"a traced array has no attribute {name!r}. It has the methods of a NumPy array, whatever was passed"
        )

    def _call(self, function: Any, /, *args: Any, **kwargs: Any) -> Array:
        result: Array = self.recording.call(function, self, *args, **kwargs)
        return result


class _MissingAttributeError(TraceError, AttributeError):
    """Is both, so that `hasattr` works."""


class _Flat:
    """`x.flat`: unlike `ravel`, it writes through to `x` in any layout, and what is read from it is a copy."""

    def __init__(self, array: Array) -> None:
        builder, shape = array.recording.builder, [product(array.extents)]
        step = Step(lambda node: builder.reshape(node, shape), lambda source, new: builder.reshape(new, source.shape))
        self._view = array.viewed(step, [1])

    def __getitem__(self, key: Any) -> Array:
        return self._view[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        self._view[key] = value

    def __iter__(self) -> Iterator[Array]:
        return iter(self._view)


_PROPERTIES = {"T": np.transpose, "mT": np.matrix_transpose, "real": np.real, "imag": np.imag}
_METHODS = {  # those that take the same arguments as the function of their name
    "all", "any", "argmax", "argmin", "cumprod", "cumsum", "diagonal", "dot", "max", "mean", "min", "nonzero", "prod",
    "ravel", "repeat", "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace", "var",
}  # fmt: skip
_OPERATORS = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "divmod": np.divmod, "pow": operator.pow, "matmul": np.matmul, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift,
}  # fmt: skip
_ONE_WAY_OPERATORS = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal, "ne": np.not_equal,
    "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
}  # fmt: skip


def _forward(function: Any) -> Callable[..., Any]:
    return lambda self, *other: self.recording.call(function, self, *other)


def _reflected(function: Any) -> Callable[..., Any]:
    return lambda self, other: self.recording.call(function, other, self)


def _in_place(function: Any) -> Callable[..., Any]:
    return lambda self, other: self.recording.call(function, self, other, **({} if self.is_scalar else {"out": self}))


def _conversion(convert: Callable[[Any], Any], name: str) -> Callable[..., Any]:
    return lambda self: convert(self.recording.known_value(self, name))


def _define_operators() -> None:
    methods = {name: _forward(function) for name, function in (_OPERATORS | _ONE_WAY_OPERATORS).items()}
    for name, function in _OPERATORS.items():
        methods |= {f"r{name}": _reflected(function), f"i{name}": _in_place(function)}
    methods["bool"] = _conversion(bool, "bool(), which if, while, and, or, not, max() and min() call,")
    methods |= {kind.__name__: _conversion(kind, f"{kind.__name__}()") for kind in (int, float, complex)}
    for name, method in methods.items():
        setattr(Array, f"__{name}__", method)


_define_operators()
