"""Stand-ins for the numbers that change between calls: scalar arguments, sizes, and what is computed from them.

Arithmetic on them is not part of the graph. It is replayed on the host at each call, by Python's and NumPy's own
operations, and only the results that meet an array reach the kernel. So it is exact, and no GPU thread repeats it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from autofuse.errors import TraceError
from autofuse.ir.extents import Extent

if TYPE_CHECKING:
    from autofuse.frontend.recording import Recording


class Traced:
    """What arrays and scalars share: NumPy's and CuPy's ways of handing over a call."""

    recording: Recording

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.recording.call(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.recording.call(function, *args, **kwargs)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.recording.call(kernel, *args, **kwargs)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise TraceError(
            f"the PyTorch operation {function.__name__} cannot be traced by af.jit. Use NumPy's functions, which "
            'accept tensors here, or torch.compile(..., backend="autofuse")'
        )


class Scalar(Traced):
    """`function(*operands)`, or, with no operands, the text that reads it from a call's `leaves` or `shapes`."""

    def __init__(
        self, recording: Recording, example: Any, function: Callable[..., Any] | str, operands: tuple[Any, ...] = ()
    ) -> None:
        self.recording, self.example, self.function, self.operands = recording, example, function, operands
        self.inputs = [operand for operand in operands if isinstance(operand, Scalar)]
        # Whether the shapes alone decide it, so that it is computed once for each plan.
        self.follows_shapes: bool = all(scalar.follows_shapes for scalar in self.inputs)
        self.extent: Extent | None = None  # its name in the graph, once it has been used as a size

    def fixed(self) -> Any:
        """The value as a real number. The trace then serves this value only."""
        return self.recording.host.fix(self)

    def _derived(self, function: Callable[..., Any], *operands: Any) -> Any:
        return self.recording.host.apply(function, *operands)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.example)

    def __bool__(self) -> bool:
        return bool(self._derived(bool, self).fixed())

    def __index__(self) -> int:
        operator.index(self.example)  # a float must fail without being fixed
        return operator.index(self.fixed())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.fixed(), dtype)

    def __abs__(self) -> Any:
        if self.follows_shapes and type(self.example) is int:
            return self if self >= 0 else -self  # type: ignore[operator]
        return self._derived(abs, self)

    def __pow__(self, exponent: Any, modulus: Any = None) -> Any:
        return _binary(operator.pow)(self, exponent) if modulus is None else self._derived(pow, self, exponent, modulus)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __round__(self, digits: int | None = None) -> Any:
        return self._derived(round, self, digits)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.example, name) if not name.startswith("__") else object.__getattribute__(self, name)
        if name in ("dtype", "shape", "ndim", "size", "itemsize"):
            return attribute
        if name in ("astype", "item", "is_integer", "bit_length"):
            return lambda *args: self._derived(getattr(type(self.example), name), self, *args)
        return getattr(self.fixed(), name)


def is_number(value: Any) -> bool:
    """Whether `value` is a number on the host, traced or not."""
    return issubclass(type(value), Scalar | int | float | complex | np.generic)


def _binary(function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[[Scalar, Any], Any]:
    def method(self: Scalar, other: Any) -> Any:
        if is_number(other):
            return self._derived(function, *((other, self) if reflected else (self, other)))
        if isinstance(other, list | tuple) and isinstance(self.example, np.generic):
            other = self.recording.call(np.asarray, other)
            return function(other, self) if reflected else function(self, other)
        return NotImplemented

    return method


def _unary(function: Callable[[Any], Any]) -> Callable[[Scalar], Any]:
    return lambda self: self._derived(function, self)


def _conversion(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: function(self.fixed(), *args)


def _define_operators() -> None:
    methods: dict[str, Any] = {"rpow": _binary(operator.pow, reflected=True)}
    for name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or", "xor", "lshift", "rshift"]:
        function = getattr(operator, f"__{name}__")
        methods |= {name: _binary(function), f"r{name}": _binary(function, reflected=True)}
    methods |= {name: _binary(getattr(operator, name)) for name in ["lt", "le", "gt", "ge", "eq", "ne"]}
    for function in (operator.neg, operator.pos, operator.invert, math.floor, math.ceil, math.trunc):
        methods[function.__name__] = _unary(function)
    for function in (int, float, complex, hash, str, repr, format):
        methods[function.__name__] = _conversion(function)
    for name, method in methods.items():
        setattr(Scalar, f"__{name}__", method)


_define_operators()
