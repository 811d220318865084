"""C text to a shared library, through the system's compiler."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from autofuse.errors import CompileError
from autofuse.runtime.binary import Binary
from autofuse.runtime.devices import cpu_features

# Never -ffast-math: loading such a library flushes denormals in the whole process.
FLAGS = ("-O3", "-march=native", "-fopenmp", "-shared", "-fPIC", "-pipe")


def identity() -> str:
    """Changes whenever the same source and options could give another binary."""
    program, *arguments = _command()
    installed = os.stat(program)
    return f"{program} {installed.st_size} {installed.st_mtime_ns} {arguments} {FLAGS} {sorted(cpu_features())}"


def compile_c(source: str, options: Sequence[str]) -> Binary:
    """Compiles for this machine's processor."""
    command = _command()
    with tempfile.TemporaryDirectory(prefix="autofuse-") as folder:
        library = Path(folder, "kernel.so")
        finished = subprocess.run(
            [*command, *FLAGS, *options, "-x", "c", "-", "-o", library, "-lm"],
            input=source.encode(),
            capture_output=True,
        )
        if finished.returncode:
            report = finished.stderr.decode(errors="replace")
            raise CompileError(f"{command[0]} rejected the generated C:\n{report[:4000]}")
        return Binary(library.read_bytes(), {})


def _command() -> list[str]:
    name, *arguments = shlex.split(os.environ.get("CC", "")) or ["cc"]
    program = shutil.which(name)
    if program is None:
        raise CompileError(
            f"The CPU target needs a C compiler with OpenMP, and {name!r} was not found.\n"
            "Install gcc, or name a compiler in the CC environment variable."
        )
    return [program, *arguments]
