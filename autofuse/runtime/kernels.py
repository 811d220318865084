"""A schedule together with the code that it becomes."""

from __future__ import annotations

import hashlib
from weakref import WeakValueDictionary

from autofuse.codegen import Program, lower
from autofuse.ir.schedule import Schedule
from autofuse.runtime.binary import Binary
from autofuse.runtime.compiler import compile_program
from autofuse.runtime.libraries import Gpu
from autofuse.runtime.modules import Module, load

_loaded: WeakValueDictionary[tuple[bytes, Gpu], Module] = WeakValueDictionary()
"""By source, so that equal programs are compiled and loaded once."""
_resident: list[Module] = []
"""GPU modules are never unloaded, so they must not be forgotten and loaded again."""


class Compiled:
    """Lowers a schedule at once, which proves it legal. Compiling and loading wait until they are needed."""

    def __init__(self, schedule: Schedule, program: Program | None = None) -> None:
        self.concrete, self.device, self.schedule = schedule.concrete, schedule.device, schedule
        self.program = program or lower(schedule)
        self._binary: Binary | None = None
        self._modules: dict[Gpu, Module] = {}

    def binary(self) -> Binary:
        if self._binary is None:
            self._binary = compile_program(self.program, self.device)
        return self._binary

    def module(self, gpu: Gpu) -> Module:
        if gpu not in self._modules:
            program = self.program
            launches = [(kernel.threads, kernel.shared_bytes) for kernel in program.kernels]
            key = hashlib.sha256(f"{launches}{program.body}".encode()).digest(), gpu
            module = _loaded.get(key)
            if module is None:
                module = _loaded[key] = load(program, self.binary(), gpu or 0)
                if gpu is not None:
                    _resident.append(module)
            self._modules[gpu] = module
        return self._modules[gpu]
