"""The array libraries whose memory kernels read and write directly: NumPy, CuPy and PyTorch.

CuPy and PyTorch are never imported here. An array of theirs shows that the caller has done so.
"""

from __future__ import annotations

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

from autofuse.frontend.arguments import ArrayInfo
from autofuse.ir.dtypes import DType
from autofuse.ir.signature import Layout
from autofuse.runtime import pages
from autofuse.runtime.cuda import beside_capture, runtime_api
from autofuse.runtime.devices import cpu_device, cuda_device_count
from autofuse.runtime.errors import ArgumentError

Gpu = int | None
"""Where an array lives: a GPU's number, or None for the host."""

_WRITEABLE = 0x400  # in `flags.num`. Reading `flags.writeable` warns for some broadcast arrays.


class Library(ABC):
    """What a call needs from an array library."""

    KEY: ClassVar[tuple[str, ...]]
    """Python expressions over an array `{0}` that, with its address, decide all that `describe` and `gpu` say."""
    ADDRESS: ClassVar[str]
    """A Python expression for the address of an array `{0}`."""

    @abstractmethod
    def describe(self, array: Any) -> ArrayInfo:
        """Raises ArgumentError for an array that a kernel cannot read."""

    @abstractmethod
    def gpu(self, array: Any) -> Gpu: ...

    @abstractmethod
    def allocator(self, dtype: DType, layout: Layout, gpu: Gpu) -> Callable[[], Any]:
        """A function that returns a new array of a gapless layout, 16-byte aligned, for the current stream."""

    def scratch_allocator(self, size: int, gpu: Gpu) -> Callable[[], Any]:
        """As `allocator`, for bytes that are dropped as soon as the kernels are queued."""
        return self.allocator(DType.UINT8, Layout.dense([size]), gpu)

    @abstractmethod
    def queue(self, gpu: Gpu) -> Callable[[], int]:
        """A function that returns the caller's current stream on a GPU, or its number of threads on the host."""

    def copy_of(self, array: np.ndarray[Any, Any], gpu: Gpu) -> Any:
        """A copy with the same layout if that is gapless. Any stream may read it, and no graph capture sees it made."""
        raise NotImplementedError

    def note_write(self, array: Any) -> None:  # noqa: B027
        """Tells the library that a kernel updates `array` in place."""


class NumPy(Library):
    KEY = "{0}.shape", "{0}.strides", "{0}.dtype", f"{{0}}.flags.num & {_WRITEABLE}"
    ADDRESS = "{0}.ctypes.data"

    def describe(self, array: Any) -> ArrayInfo:
        if isinstance(array, np.matrix) or hasattr(array, "_mask"):
            raise ArgumentError(
                f"A {type(array).__name__} does not compute like a plain array. Convert it with np.asarray first."
            )
        return _describe_bytewise(array, on_host=True, writable=bool(array.flags.num & _WRITEABLE))

    def gpu(self, array: Any) -> Gpu:
        return None

    def allocator(self, dtype: DType, layout: Layout, gpu: Gpu) -> Callable[[], Any]:
        new: Callable[..., Any] = np.ndarray
        new, size, strides = (
            partial(new, layout.shape, dtype.numpy),
            _bytes(dtype, layout),
            _byte_strides(dtype, layout),
        )
        if size >= pages.LARGE_BYTES:
            return partial(pages.aligned_array, size, new, strides)
        return partial(new, None, 0, strides)

    def queue(self, gpu: Gpu) -> Callable[[], int]:
        return partial(int, cpu_device().processors)


class CuPy(Library):
    KEY = "{0}.shape", "{0}._c_contiguous or {0}.strides", "{0}.dtype", "{0}.data.device_id"
    ADDRESS = "{0}.data.ptr"

    def describe(self, array: Any) -> ArrayInfo:
        return _describe_bytewise(array, on_host=False, writable=True)

    def gpu(self, array: Any) -> Gpu:
        return int(array.data.device_id)

    def allocator(self, dtype: DType, layout: Layout, gpu: Gpu) -> Callable[[], Any]:
        cupy, shape, element = sys.modules["cupy"], layout.shape, dtype.numpy
        kind, size, strides = cupy.ndarray, _bytes(dtype, layout), _byte_strides(dtype, layout)
        blank = kind.__base__.__new__

        def new_row_major() -> Any:
            array = blank(kind)  # the two steps of `cupy.ndarray()`, without the Python wrapper around them
            array._init(shape, element)
            return array

        def new_strided() -> Any:
            return kind(shape, element, cupy.cuda.alloc(size), strides)

        return self._on_device(new_row_major if layout == Layout.dense(shape) else new_strided, gpu)

    def scratch_allocator(self, size: int, gpu: Gpu) -> Callable[[], Any]:
        cupy, stream, is_capturing = sys.modules["cupy"], self.queue(gpu), runtime_api().streamIsCapturing

        def new() -> Any:
            # The pool would lend the block again while a captured graph still writes to it. A graph owns the
            # stream-ordered allocations that it captures.
            return cupy.ndarray((size,), np.uint8, cupy.cuda.malloc_async(size) if is_capturing(stream()) else None)

        return self._on_device(new, gpu)

    def queue(self, gpu: Gpu) -> Callable[[], int]:
        current_stream = sys.modules["cupy"].cuda.get_current_stream
        return lambda: current_stream(gpu).ptr

    def copy_of(self, array: np.ndarray[Any, Any], gpu: Gpu) -> Any:
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(gpu), beside_capture(), cupy.cuda.Stream(non_blocking=True):
            return cupy.asarray(array, blocking=True)

    @staticmethod
    def _on_device(new: Callable[[], Any], gpu: Gpu) -> Callable[[], Any]:
        return _on_device(new, gpu, runtime_api().getDevice, sys.modules["cupy"].cuda.Device)


class PyTorch(Library):
    KEY = "{0}.shape", "{0}.stride()", "{0}.dtype", "{0}.device", "{0}.requires_grad", "{0}.is_neg()"
    ADDRESS = "{0}.data_ptr()"

    def describe(self, array: Any) -> ArrayInfo:
        torch = sys.modules["torch"]
        if array.layout != torch.strided or array.is_nested:
            raise ArgumentError("Sparse and nested tensors are not supported. Make the tensor dense first.")
        if array.device.type not in ("cpu", "cuda"):
            raise ArgumentError(f"A tensor is on {array.device}, and autofuse runs on 'cpu' and 'cuda' only.")
        if torch._C._dispatch_keys(array).has(torch._C.DispatchKey.Python) or not torch._C._has_storage(array):
            raise ArgumentError(
                f"This {type(array).__name__} has no memory of its own, as under torch.func or torch.export, or in a "
                "wrapper subclass. Pass a plain tensor."
            )
        if array.numel() and not array.data_ptr():
            raise ArgumentError("A tensor's storage is empty, though its shape is not. Pass one that holds its data.")
        if array.is_neg():
            raise ArgumentError("A tensor is a lazily negated view. Pass its .resolve_neg().")
        dtype = _supported(str(array.dtype).removeprefix("torch."))
        return ArrayInfo(dtype, tuple(array.shape), array.stride(), array.data_ptr(), on_host=array.is_cpu)

    def refuse_recording(self) -> None:
        """A recorder of PyTorch's operators sees no launch, and would keep its result as a constant."""
        torch = sys.modules["torch"]
        if torch._C._is_tracing():
            raise ArgumentError("torch.jit.trace cannot record an af.jit function. Use torch.compile.")
        if torch.utils._python_dispatch.is_in_torch_dispatch_mode():
            from torch.fx.experimental.proxy_tensor import get_proxy_mode

            if get_proxy_mode():
                raise ArgumentError("make_fx cannot record an af.jit function. Use torch.compile.")

    @property
    def count_modes(self) -> Any:
        """A function that tells whether a dispatch mode is active, which a `guard` does not notice."""
        return sys.modules["torch"]._C._len_torch_dispatch_stack

    def gpu(self, array: Any) -> Gpu:
        return None if array.is_cpu else int(array.get_device())

    def allocator(self, dtype: DType, layout: Layout, gpu: Gpu) -> Callable[[], Any]:
        torch = sys.modules["torch"]
        shape, strides, element = layout.shape, layout.strides, getattr(torch, dtype.value)
        # Inductor's own allocators skip PyTorch's dispatcher, which would double their time.
        if gpu is None:
            new = partial(torch._C._dynamo.guards._empty_strided_cpu, shape, strides, element)
            size = _bytes(dtype, layout)
            return partial(pages.tensor_on_huge_pages, size, new) if size >= pages.HUGE_BYTES else new
        torch.cuda.init()
        new = partial(torch._C._dynamo.guards._empty_strided_cuda, shape, strides, element)
        return _on_device(new, gpu, torch._C._cuda_getDevice, torch.cuda.device)

    def queue(self, gpu: Gpu) -> Callable[[], int]:
        torch = sys.modules["torch"]
        return torch.get_num_threads if gpu is None else partial(torch._C._cuda_getCurrentRawStream, gpu)

    def copy_of(self, array: np.ndarray[Any, Any], gpu: Gpu) -> Any:
        torch, dtype = sys.modules["torch"], _supported(array.dtype.name)
        bits = array.copy(order="K").view(f"int{8 * dtype.itemsize}")  # from_numpy knows no bfloat16
        with torch.inference_mode(False):  # a later call may save it for a backward pass
            tensor = torch.from_numpy(bits).view(getattr(torch, dtype.value))
            if gpu is None:
                return tensor
            with torch.cuda.device(gpu), beside_capture(), torch.cuda.stream(torch.cuda.Stream()):
                return tensor.cuda()

    def guard(self, *tensors: Any) -> Any:
        """A function that tells whether tensors have the types and KEYs of these, in a fifth of the time."""
        guards = sys.modules["torch"]._C._dynamo.guards
        return guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check

    def note_write(self, array: Any) -> None:
        sys.modules["torch"].autograd.graph.increment_version(array)


NUMPY, CUPY, PYTORCH = NumPy(), CuPy(), PyTorch()


def library_of(value: object) -> Library | None:
    """None for anything but an array of the three libraries. NumPy's scalars are not arrays."""
    if isinstance(value, np.ndarray):
        return NUMPY
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        return PYTORCH
    if isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return CUPY
    return None


def is_addressable(array: Any) -> bool:
    """Whether each element of a NumPy or CuPy array is in native byte order, at a multiple of its size."""
    steps = (stride for stride, extent in zip(array.strides, array.shape, strict=True) if extent > 1)
    is_aligned = array.size == 0 or not any(offset % (array.itemsize or 1) for offset in (_address(array), *steps))
    return bool(array.dtype.isnative and is_aligned)


def _on_device(
    new: Callable[[], Any], gpu: Gpu, current: Callable[[], int], switch: Callable[[Gpu], Any]
) -> Callable[[], Any]:
    """Makes `new`, which allocates on the current device, allocate on `gpu`."""

    def new_on_device() -> Any:
        if current() == gpu:
            return new()
        with switch(gpu):
            return new()

    return new if cuda_device_count() == 1 else new_on_device


def _describe_bytewise(array: Any, *, on_host: bool, writable: bool) -> ArrayInfo:
    dtype = _supported(array.dtype.name)
    if not is_addressable(array):
        raise ArgumentError("An array is misaligned or byte-swapped. Pass a copy made with .astype(x.dtype.name).")
    strides = tuple(stride // dtype.itemsize for stride in array.strides)
    return ArrayInfo(dtype, array.shape, strides, _address(array), on_host=on_host, writable=writable)


def _address(array: Any) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def _bytes(dtype: DType, layout: Layout) -> int:
    return math.prod(layout.shape) * dtype.itemsize


def _byte_strides(dtype: DType, layout: Layout) -> tuple[int, ...]:
    return tuple(stride * dtype.itemsize for stride in layout.strides)


def _supported(name: str) -> DType:
    try:
        return DType(name)
    except ValueError:
        raise ArgumentError(f"Arrays of {name} are not supported. Use one of: {', '.join(map(str, DType))}.") from None
