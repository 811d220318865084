"""`show --standalone` gives files that build by their own first lines, and run."""

import ctypes
import re
import shlex
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from autofuse.commands.standalone import standalone_source
from autofuse.ir.builder import Builder
from autofuse.ir.dtypes import DType
from autofuse.ir.graph import Output
from autofuse.runtime.devices import detect_device
from autofuse.store.replay import replay
from tests.store.samples import problem

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc on PATH")


def build(folder, **where):
    """(x - x.max(axis=1, keepdims=True)) * scale as a shared library, under a name that tries to leave its comment."""
    builder = Builder()
    x, scale = builder.input(DType.FLOAT32, (8, 16)), builder.cast(builder.parameter(DType.FLOAT64), DType.FLOAT32)
    centred = builder.apply("subtract", x, builder.reduce("max", x, [1], keepdims=True))
    graph = builder.finish([Output(builder.apply("multiply", centred, scale))])
    source = standalone_source(replay(replace(problem(4, 100_000, name="é\n#error */ \\", **where), graph=graph), None))
    *command, _, file = shlex.split(re.search("Compile with: (.*)", source)[1])
    (folder / file).write_text(source)
    relocatable = ["-Xcompiler", "-fPIC"] if command[0] == "nvcc" else ["-fPIC", "-lm"]
    subprocess.run([*command, file, "-shared", *relocatable, "-o", "kernel.so"], cwd=folder, check=True)
    scratch = re.search(r"scratch: (\d+) bytes", source)
    return ctypes.CDLL(str(folder / "kernel.so")), int(scratch[1]) if scratch else 0


def test_the_c_file_runs(tmp_path):
    library, scratch_bytes = build(tmp_path, device=detect_device("cpu"))
    x = np.random.default_rng(0).standard_normal((4, 100_000), np.float32)
    y, scratch = np.empty_like(x), np.empty(scratch_bytes, np.uint8)
    library.launch(x.ctypes, ctypes.c_double(0.5), y.ctypes, scratch.ctypes, None, 2)
    np.testing.assert_array_equal(y, (x - x.max(axis=1, keepdims=True)) * 0.5)


@needs_nvcc
def test_the_cuda_file_builds(tmp_path):
    library, _ = build(tmp_path)
    assert hasattr(library, "launch")


@needs_nvcc
@pytest.mark.gpu
def test_the_cuda_file_runs(tmp_path):
    import cupy

    library, scratch_bytes = build(tmp_path, device=detect_device("cuda"))
    host = np.random.default_rng(0).standard_normal((4, 100_000), np.float32)
    x, y, scratch = cupy.asarray(host), cupy.empty(host.shape, "float32"), cupy.empty(scratch_bytes, "uint8")
    x_at, y_at, scratch_at = (ctypes.c_void_p(array.data.ptr) for array in (x, y, scratch))
    assert library.launch(x_at, ctypes.c_double(0.5), y_at, scratch_at, None, None) == 0
    np.testing.assert_array_equal(y.get(), (host - host.max(axis=1, keepdims=True)) * 0.5)
