"""Runs built kernels on copies of NumPy arrays."""

import os
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.emulator.build import EmulationError
from tests.programs import Pointer, Use

SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:quarantine_size_mb=8:max_malloc_fill_size=0",
    "UBSAN_OPTIONS": "print_stacktrace=1",
}
# Thread order, and the byte that fills unwritten memory: a NaN or -1, then a huge positive number.
RUNS = ((False, 0xFF), (True, 0x7B))


@dataclass(frozen=True)
class Launch:
    blocks: int
    threads: int
    cluster: int = 1
    shared_bytes: int = 0


Word = Pointer | int | float


def _pack(*numbers: int) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)


def _job(words: list[Word], launches: list[Launch], backwards: bool, poison: int) -> bytes:
    packed, buffers = [], []
    for position, word in enumerate(words):
        if isinstance(word, Pointer):
            low, size = word.span
            buffers.append(_pack(position, word.use, low % 16, size) + word.memory(poison))
            word = word.first
        packed.append(struct.pack("d" if isinstance(word, float) else "q", word))
    shapes = [_pack(launch.blocks, launch.threads, launch.cluster, launch.shared_bytes) for launch in launches]
    return _pack(backwards, poison) + b"".join(_pack(len(part)) + b"".join(part) for part in (packed, buffers, shapes))


def _run_once(executable: Path, source: str, job: bytes, pointers: list[Pointer], poison: int) -> list[np.ndarray]:
    environment = os.environ | SANITIZER_OPTIONS
    result = subprocess.run([executable], input=job, capture_output=True, env=environment, timeout=300)
    if result.returncode:
        raise EmulationError(result.stderr.decode(errors="replace"), source)
    written, position = [], 0
    for pointer in pointers:
        memory = bytearray(result.stdout[position : position + pointer.span[1]])
        position += len(memory)
        if pointer.use not in (Use.READ_ONLY, Use.SCRATCH):
            written.append(pointer.read_back(memory, poison))
    return written


def launch(executable: Path, source: str, launches: list[Launch], words: list[Word]) -> None:
    """Runs the kernels in both thread orders, which must give the same bits, and updates the written arrays."""
    for shape in launches:
        if not 0 < shape.threads <= 1024 or shape.blocks % shape.cluster or shape.blocks >= 2**31:
            raise EmulationError(f"a GPU would refuse {shape}", source)
    pointers = [word for word in words if isinstance(word, Pointer)]
    first, second = (
        _run_once(executable, source, _job(words, launches, backwards, poison), pointers, poison)
        for backwards, poison in RUNS
    )
    targets = [pointer.array for pointer in pointers if pointer.use not in (Use.READ_ONLY, Use.SCRATCH)]
    for target, one, other in zip(targets, first, second, strict=True):
        if one.tobytes() != other.tobytes():
            message = f"the result depends on thread order or on unwritten memory:\n{one}\n{other}"
            raise EmulationError(message, source)
        target[...] = one
