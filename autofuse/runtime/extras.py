"""Imports of the packages that the CUDA extras install."""

import importlib
from typing import Any

from autofuse.runtime.errors import DeviceError

INSTALL_CUDA = 'In the autofuse checkout, run: pip install ".[cuda13]" (or ".[cuda12]" for a CUDA 12 driver).'


def import_cuda(name: str) -> Any:
    """Imports a module of CuPy or of NVIDIA's bindings, or says how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise DeviceError(f"CUDA support is not installed: cannot import {name}.\n{INSTALL_CUDA}") from error
