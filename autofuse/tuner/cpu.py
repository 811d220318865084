"""Checks and times on the CPU."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from autofuse.ir.dtypes import DType
from autofuse.ir.reference import Array
from autofuse.runtime.cc import compile_c
from autofuse.runtime.cpu import CpuModule
from autofuse.runtime.devices import cpu_device
from autofuse.runtime.modules import pack_words
from autofuse.tuner.bounds import is_outside
from autofuse.tuner.machine import Copy, Launch, Mismatch, Span, Stopwatch

SAMPLE_US = 2000
MAX_RING_BYTES = 512 * 2**20  # a virtual machine reports the cache of its whole host
MAX_RING_LENGTH = 4096

# It inverts, so that the compiler cannot call memcpy, whose non-temporal stores no generated kernel has.
COPY_SOURCE = """
void run(const long long* words, int threads) {
  const unsigned* restrict source = (const unsigned*)words[0];
  unsigned* restrict destination = (unsigned*)words[1];
  const long long count = words[2] / 4;
#pragma omp parallel for simd num_threads(threads)
  for (long long i = 0; i < count; ++i) destination[i] = ~source[i];
}
"""


class CpuMachine:
    noise = 1.3

    def __init__(self, threads: int) -> None:
        self.device = replace(cpu_device(), processors=threads)
        self.xp: Any = np
        self.queue = threads
        self.copies: Sequence[Copy] = [partial(self._copy, count) for count in {1, threads}]
        self._copier = CpuModule(compile_c(COPY_SOURCE, ()))

    def address(self, memory: Array) -> int:
        return int(memory.ctypes.data)

    def to_host(self, array: Array) -> Array:
        return array

    def release(self) -> None:
        """NumPy keeps no pool."""

    def ring_length(self, set_bytes: int) -> int:
        return min(min(2 * self.device.cache_bytes, MAX_RING_BYTES) // set_bytes + 1, MAX_RING_LENGTH)

    def _copy(self, threads: int, source: int, destination: int, size: int) -> Launch:
        return partial(self._copier.launch, pack_words([source, destination, size]), (), threads)

    def time_once(self, launch: Launch) -> float:
        start = time.perf_counter_ns()
        launch()
        return (time.perf_counter_ns() - start) / 1e3

    def stopwatch(self, launches: Iterator[Launch], moved_bytes: int, kernels: int = 1) -> Stopwatch:
        def sample() -> float:
            times: list[float] = []
            end = time.perf_counter_ns() + 1000 * SAMPLE_US
            while not times or time.perf_counter_ns() < end:
                times.append(self.time_once(next(launches)))
            return statistics.median_low(times)

        return sample

    def scan(self, spans: Sequence[Span]) -> list[Mismatch]:
        mismatches = []
        for span in spans:
            stored = span.memory.view(np.uint8 if span.dtype is DType.BOOL else span.dtype.numpy)
            if span.low is span.high and np.array_equal(stored, span.low):
                continue
            with np.errstate(invalid="ignore"):
                values = stored.astype(span.low.dtype) if span.dtype.compute is not span.dtype else stored
                if (span.low <= values).all() and (values <= span.high).all():
                    continue
                wrong = is_outside(values, span.low, span.high)
            if wrong.any():
                mismatches.append(Mismatch(span, int(np.count_nonzero(wrong)), int(wrong.argmax())))
        return mismatches
