"""Keeps kernels running in the child of a `fork`."""

import contextlib
import ctypes
import os

_OMP_PAUSE_SOFT = 1


def stop_openmp_threads() -> None:
    """A child would wait forever for the parent's threads, PyTorch's too. Stopped ones start again on demand."""
    with contextlib.suppress(OSError):  # nothing has loaded GNU OpenMP
        ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all(_OMP_PAUSE_SOFT)
