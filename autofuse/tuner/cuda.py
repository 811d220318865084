"""Checks and times on a GPU."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from autofuse.ir.dtypes import DType
from autofuse.ir.reference import Array
from autofuse.runtime.cuda import driver_api
from autofuse.runtime.devices import detect_device
from autofuse.runtime.extras import import_cuda
from autofuse.tuner.machine import Copy, Launch, Mismatch, Span, Stopwatch

RING_CACHES = 8  # a set's turn comes again after this many times the L2's size has passed through
SAMPLE_BYTES = 1.5e9  # one sample moves about this much...
MIN_LAUNCHES, MAX_LAUNCHES, MAX_WARM_UPS = 3, 48, 8  # ...within these counts
EMPTY_KERNEL_US = 0.87  # what a profiler reports for one, on an H100
MOST_GAP_US = 1.5  # a longer one is a stall of the empty kernels alone
SPARE_SHARE, SETTLE_S = 0.4, 0.1
COPY_THREADS, COPY_BLOCK_BYTES = 128, 128 * 2 * 16
SCAN_THREADS, SCAN_BLOCKS_PER_PROCESSOR = 256, 8

SCANNED_TYPES = {
    DType.BOOL: "unsigned char",
    DType.INT8: "signed char",
    DType.INT16: "short",
    DType.INT32: "int",
    DType.INT64: "long long",
    DType.UINT8: "unsigned char",
    DType.UINT16: "unsigned short",
    DType.UINT32: "unsigned",
    DType.UINT64: "Word",
    DType.FLOAT8_E4M3FN: "unsigned char, float",
    DType.FLOAT8_E5M2: "unsigned char, float",
    DType.FLOAT16: "unsigned short, float",
    DType.BFLOAT16: "unsigned short, float",
    DType.FLOAT32: "float",
    DType.FLOAT64: "double",
}
TYPE_CODES = {dtype: code for code, dtype in enumerate(SCANNED_TYPES)}
_CASES = "\n".join(
    f"    case {TYPE_CODES[t]}: scan_as<{names}>(span, found); break;" for t, names in SCANNED_TYPES.items()
)

# Narrow floats are decoded by table, so that the check shares no conversion with the code that it checks.
SOURCE = f"""
typedef unsigned long long Word;
struct Span {{ const void *memory, *low, *high; const float* decoded; Word count, type; }};

template <class Stored, class Bound = Stored>
__device__ void scan_as(const Span& span, Word* found) {{
  const Stored* __restrict__ memory = (const Stored*)span.memory;
  const Bound* __restrict__ lows = (const Bound*)span.low;
  const Bound* __restrict__ highs = (const Bound*)span.high;
  Word wrong = 0, first = ~0ull;
#pragma unroll 4
  for (Word i = (Word)blockIdx.x * blockDim.x + threadIdx.x; i < span.count; i += (Word)gridDim.x * blockDim.x) {{
    const Bound low = lows[i], high = highs[i];
    const Bound value = sizeof(Stored) == sizeof(Bound) ? (Bound)memory[i] : (Bound)span.decoded[(unsigned)memory[i]];
    const bool is_wrong = !(low <= value & value <= high) & low == low & high == high;
    wrong += is_wrong;
    first = is_wrong & i < first ? i : first;
  }}
  if (wrong) {{
    atomicAdd(found, wrong);
    atomicMax(found + 1, ~first);
  }}
}}

extern "C" __global__ void scan(const Span* spans, Word* results) {{
  const Span span = spans[blockIdx.y];
  Word* found = results + 2 * blockIdx.y;
  switch (span.type) {{
{_CASES}
  }}
}}

extern "C" __global__ void empty() {{}}

extern "C" __global__ void plain_copy(const uint4* __restrict__ source, uint4* __restrict__ destination, Word count) {{
  const Word first = (Word)blockIdx.x * 2 * blockDim.x + threadIdx.x, second = first + blockDim.x;
  if (second < count) {{
    const uint4 a = source[first], b = source[second];
    destination[first] = a;
    destination[second] = b;
  }} else if (first < count) {{
    destination[first] = source[first];
  }}
}}
"""


class CudaMachine:
    """Works on a stream of its own, which becomes current in the thread that makes it."""

    noise = 1.05

    def __init__(self) -> None:
        # The reference needs dozens of CuPy's kernels, whose first compilation is mostly the parsing of headers.
        os.environ.setdefault("CUPY_NVRTC_USE_PCH", "1")
        self.device = detect_device("cuda")
        self.xp = import_cuda("cupy")
        self._driver = import_cuda("cuda.bindings.driver")
        cupy = self.xp
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._stream.__enter__()  # unlike `use`, this outlasts other code's `with` blocks
        self.queue = int(self._stream.ptr)
        self._events = [cupy.cuda.Event() for _ in range(3)]
        module = cupy.RawModule(code=SOURCE)
        self._scan, self._copier, self._empty = map(module.get_function, ("scan", "plain_copy", "empty"))
        self.copies: Sequence[Copy] = [self._copy]
        self._decoded = {dtype: cupy.asarray(_every_value(dtype)) for dtype in DType if dtype.compute is not dtype}
        self._evictor = cupy.zeros(4 * self.device.cache_bytes, np.uint8)

    def address(self, memory: Array) -> int:
        return int(memory.data.ptr)

    def to_host(self, array: Array) -> Array:
        return array.get()

    def release(self) -> None:
        """Otherwise the pool keeps it: the device is slow for a while after memory is freed."""
        self._stream.synchronize()
        free, total = self.xp.cuda.runtime.memGetInfo()
        if free < SPARE_SHARE * total:
            self.xp.get_default_memory_pool().free_all_blocks()
            time.sleep(SETTLE_S)

    def ring_length(self, set_bytes: int) -> int:
        return min(RING_CACHES * self.device.cache_bytes // set_bytes + 2, MAX_LAUNCHES + MAX_WARM_UPS)

    def _copy(self, source: int, destination: int, size: int) -> Launch:
        arguments = (np.uint64(source), np.uint64(destination), np.uint64(size // 16))
        return partial(self._copier, (-(-size // COPY_BLOCK_BYTES),), (COPY_THREADS,), arguments)

    def time_once(self, launch: Launch) -> float:
        start, end, _ = self._events
        start.record(self._stream)
        launch()
        end.record(self._stream)
        return self._elapsed_us(start, end)

    def stopwatch(self, launches: Iterator[Launch], moved_bytes: int, kernels: int = 1) -> Stopwatch:
        """One CUDA graph holds the launches and the events, so the host's speed does not show in the time.

        It starts with launches that are not timed. They leave the L2 as a steady stream of calls does: with none of
        the next inputs in it, and with earlier outputs still to be written back.

        It ends with as many empty kernels as were timed. What those take beyond their busy time is the gaps between
        kernels, which drift by tenths of a microsecond over a search, and which are therefore subtracted.
        """
        count = min(max(round(SAMPLE_BYTES / moved_bytes), MIN_LAUNCHES), MAX_LAUNCHES)
        warm_ups = min(-(-self.device.cache_bytes // moved_bytes), MAX_WARM_UPS)
        start, middle, end = self._events
        self._stream.begin_capture()
        try:
            if moved_bytes < self._evictor.size:  # a replay would find the last one's data in the cache
                half = self._evictor.size // 2
                self._copy(self.address(self._evictor), self.address(self._evictor) + half, half)()
            for _ in range(warm_ups):
                next(launches)()
            self._record_in_graph(start)
            for _ in range(count):
                next(launches)()
            self._record_in_graph(middle)
            for _ in range(count * kernels):
                self._empty((1,), (1,), ())
            self._record_in_graph(end)
        finally:
            graph = self._stream.end_capture()
        graph.upload(self._stream)

        def sample() -> float:
            graph.launch(self._stream)
            gaps_us = max(self._elapsed_us(middle, end) - count * kernels * EMPTY_KERNEL_US, 0)
            return (self._elapsed_us(start, middle) - min(gaps_us, count * kernels * MOST_GAP_US)) / count

        return sample

    def scan(self, spans: Sequence[Span]) -> list[Mismatch]:
        def row(span: Span) -> list[int]:
            decoded = self.address(self._decoded[span.dtype]) if span.dtype in self._decoded else 0
            pointers = map(self.address, (span.memory, span.low, span.high))
            return [*pointers, decoded, span.low.size, TYPE_CODES[span.dtype]]

        table = self.xp.asarray(np.array([row(span) for span in spans], np.uint64))
        results = self.xp.zeros((len(spans), 2), np.uint64)
        needed = -(-max(span.low.size for span in spans) // SCAN_THREADS)
        blocks = min(needed, SCAN_BLOCKS_PER_PROCESSOR * self.device.processors)
        self._scan((blocks, len(spans)), (SCAN_THREADS,), (table, results))
        found = zip(spans, results.get(), strict=True)
        return [Mismatch(span, int(count), int(~first)) for span, (count, first) in found if count]

    def _record_in_graph(self, event: Any) -> None:
        """Without the flag, capture turns an event into a mere dependency, which takes no time stamp."""
        driver = self._driver
        external = int(driver.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL)
        (status,) = driver.cuEventRecordWithFlags(driver.CUevent(event.ptr), driver.CUstream(self.queue), external)
        driver_api().check_status(int(status))

    def _elapsed_us(self, start: Any, end: Any) -> float:
        self._stream.synchronize()
        return 1e3 * float(self.xp.cuda.get_elapsed_time(start, end))


def _every_value(dtype: DType) -> Array:
    with np.errstate(invalid="ignore"):
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype.numpy).astype(np.float32)
