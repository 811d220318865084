"""The state of one trace in progress."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autofuse.errors import AutofuseError, TraceError
from autofuse.frontend.arguments import ArrayInfo, Describe
from autofuse.frontend.array import Array
from autofuse.frontend.dispatch import dispatch
from autofuse.frontend.host import Host
from autofuse.frontend.memory import Storage, memory_order
from autofuse.frontend.overlap import seen_through
from autofuse.frontend.places import Place, current_place, library_call
from autofuse.frontend.promotion import element_of
from autofuse.frontend.sameness import same_contents
from autofuse.frontend.scalar import Scalar
from autofuse.frontend.scope.libraries import display_name
from autofuse.frontend.scope.watcher import Watcher
from autofuse.ir.builder import MAX_ARGUMENTS, Builder
from autofuse.ir.dtypes import DType
from autofuse.ir.graph import Constant, Graph, Input, Node, Output, Parameter, nodes_of
from autofuse.ir.nodes import Nodes
from autofuse.ir.signature import dense_strides

MAX_PARAMETERS = MAX_ARGUMENTS // 2  # further scalars are compiled in
_PARAMETER_TYPES = {bool: DType.BOOL, int: DType.INT64, float: DType.FLOAT64}


class Recording:
    """Positions count in the values of a call: the leaves, then the captured arrays."""

    def __init__(self, infos: Sequence[ArrayInfo | None], describe: Describe) -> None:
        self.builder = Builder()
        self.sizes = self.builder.sizes
        self.host = Host(self, self.builder)
        self.watcher = Watcher(self)
        self.describe = describe
        self.on_host = next((info.on_host for info in infos if info), None)  # with no array, the first capture decides
        self.infos = list(infos)
        self.captured: list[Any] = []
        self.sources: list[int | Scalar] = []  # what feeds each graph input
        self.external: dict[Storage, int] = {}  # the position of each storage in use that outlives the call
        self.written: dict[Storage, None] = {}
        self.overlapping: set[Storage] = set()
        self.pins_layout = False
        self.is_active = True
        self.refused: AutofuseError | None = None  # the first refusal, in case the user's code swallows it
        self.refused_at: Place | None = None
        self.copied: list[weakref.ref[np.ndarray[Any, Any]]] = []  # real arrays whose contents became constants
        self._known: dict[Node, Callable[[], Any]] = {}  # the inputs whose values may be asked for while tracing
        self._calls: list[Any] = []  # the NumPy functions in progress, the user's call first
        self._parameters: dict[int, Node] = {}
        self._constants: dict[tuple[Any, ...], Node] = {}

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.require_active()
        self._calls.append(function)
        try:
            return dispatch(self, function, args, kwargs)
        except AutofuseError as error:
            self._note(error, None)
            raise
        finally:
            self._calls.pop()

    def require_active(self) -> None:
        if not self.is_active:
            raise TraceError("a traced value is used outside the call that made it. Return it instead of keeping it")

    def refusal(self, message: str, place: Place | None = None) -> TraceError:
        error = TraceError(message)
        self._note(error, place)
        return error

    def fresh(self, node: Node, *like: Array, order: Sequence[int] | None = None) -> Array:
        """A new array, which NumPy would lay out in `order`, or else like the arrays `like`."""
        shape = [self.sizes.value(extent) for extent in node.shape]
        if order is None:
            order = memory_order(len(shape), [(array.example_shape, array.example_strides) for array in like])
        return Array(self, Storage(lambda: node), dense_strides(shape, order))

    def computed(self, node: Node, *like: Array, order: Sequence[int] | None = None) -> Array:
        """As `fresh`, for the functions that return a scalar in place of an array of rank 0."""
        result = self.fresh(node, *like, order=order)
        result.is_scalar = not node.shape
        return result

    def argument(self, position: int, info: ArrayInfo) -> Array:
        storage = Storage(lambda: self._load(storage, position), info)
        storage.value = storage.load()
        return Array(self, storage, info.strides, writable=info.writable)

    def capture(self, array: Any, info: ArrayInfo) -> Array:
        """An array from the function's surroundings. Each call reads its memory afresh."""

        def load() -> Node:
            self.host.watch("{}.shape", array.shape, array)
            self.on_host = info.on_host if self.on_host is None else self.on_host
            if info.on_host == self.on_host:
                node = self._load(storage, self._keep(array, info))
            elif isinstance(array, np.ndarray):
                return self.constant(self.contents(array)).node
            else:
                raise TraceError("an array in a global or closure is on another device than the arguments. Move it")
            if isinstance(array, np.ndarray):
                self._known[node] = lambda: self.contents(array)
            return node

        storage: Storage = Storage(load, info)
        return Array(self, storage, info.strides, writable=info.writable)

    def contents(self, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """`array`, whose elements the trace now depends on."""
        self.host.watch("{}({}, {})", True, same_contents, array, array.tobytes())
        return array

    def constant(self, array: np.ndarray[Any, Any]) -> Array:
        """A new array with the present contents of a real one."""
        element, data = element_of(array.dtype), array.tobytes()
        key = element, array.shape, data
        if key not in self._constants:
            if data == data[: array.itemsize] * array.size:
                value = self.builder.constant(array.flat[0].item() if array.size else 0, element)
                self._constants[key] = self.builder.broadcast(value, array.shape)
            else:
                private = array.copy()
                info = ArrayInfo(element, array.shape, dense_strides(array.shape, range(array.ndim)))
                self._constants[key] = self._input(self._keep(private, info), info)
                self._known[self._constants[key]] = lambda: private
        return self.fresh(self._constants[key], order=memory_order(array.ndim, [(array.shape, array.strides)]))

    def parameter(self, scalar: Scalar) -> Node:
        """A Python bool, float or integer that fits int64, passed to the kernels at each call."""
        element = _PARAMETER_TYPES[type(scalar.example)]
        if id(scalar) not in self._parameters:
            if len(self._parameters) == MAX_PARAMETERS:
                return self.builder.constant(scalar.fixed(), element)
            self._parameters[id(scalar)] = node = self.builder.parameter(element)
            self._known[node] = scalar.fixed
            self.sources.append(scalar)
        return self._parameters[id(scalar)]

    def write(self, storage: Storage, value: Node) -> None:
        self.pins_layout |= storage.shared_by_layout
        storage.value = value
        if not storage.info:
            return
        if storage not in self.external:
            raise self.refusal("a NumPy array cannot be updated in place by a call on the GPU. Move it to the GPU")
        if storage.info.nesting is None:
            raise self.refusal("an array whose elements may share memory cannot be updated in place. Pass a copy")
        self.written[storage] = None
        for other in self.external.keys() - {storage}:
            other.value = self._after_write(other, other.value, storage)

    def is_known(self, array: Array) -> bool:
        """Whether the elements follow from constants, sizes and scalars alone, and not from an array argument."""
        return all(node in self._known for node in nodes_of([array.node]) if isinstance(node, Input))

    def known_value(self, array: Array, purpose: str) -> Any:
        """The elements as a real array or NumPy scalar. The trace is then guarded by all that they follow from."""
        self.require_active()
        if not self.is_known(array):
            caller = display_name(self._calls[0]) if self._calls else library_call()
            raise self.refusal(
                f"{purpose}{f' by {caller}' if caller else ''} needs the values of {array!r}, which are not known "
                "until the function runs. Keep it an array: choose with np.where or np.maximum, convert with .astype"
            )
        from autofuse.ir import reference  # few traces need it, and it is slow to import

        node, shape = array.node, array.example_shape
        if not isinstance(node, Constant) or node.shape != shape:
            self.host.fix_sizes()
        sized = Nodes().rewrite([node], sizes=self.sizes.examples)[node]
        values = {n.position: self._known[n]() for n in nodes_of([node]) if isinstance(n, Input | Parameter)}
        inputs = tuple(n for n in nodes_of([sized]) if isinstance(n, Input | Parameter))
        arguments = [values.get(position) for position in range(len(self.sources))]
        [result] = reference.evaluate(Graph(inputs, (Output(sized),)), arguments)
        with np.errstate(over="ignore"):
            result = result.astype(array.dtype, order="C")
        return result[()] if array.is_scalar else result

    def _note(self, error: AutofuseError, place: Place | None) -> None:
        if not self.refused:
            self.refused, self.refused_at = error, place or current_place()

    def _keep(self, array: Any, info: ArrayInfo) -> int:
        self.captured.append(array)
        self.infos.append(info)
        return len(self.infos) - 1

    def _input(self, position: int, info: ArrayInfo) -> Node:
        node = self.builder.input(info.dtype, info.shape)
        self.host.declare_shape(position, node.shape)
        self.sources.append(position)
        return node

    def _load(self, storage: Storage, position: int) -> Node:
        assert storage.info
        self.external[storage] = position
        value = self._input(position, storage.info)
        for earlier in self.written:
            value = self._after_write(storage, value, earlier)
        return value

    def _after_write(self, reader: Storage, value: Node, written: Storage) -> Node:
        assert reader.info and written.info
        self.pins_layout |= written.info.is_near(reader.info)
        if not written.info.overlaps(reader.info):
            return value
        self.overlapping.add(written)
        return seen_through(self.builder, reader.info, value, written.info, written.value)
