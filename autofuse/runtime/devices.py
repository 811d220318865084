"""Describes the devices of this machine."""

from __future__ import annotations

import functools
import os
import platform
from pathlib import Path

from autofuse.ir.device import Device
from autofuse.runtime.cuda import runtime_api
from autofuse.runtime.errors import DeviceError

OLDEST_CAPABILITY = 75


def detect_device(target: str | None = None) -> Device:
    """The current device of `target`, "cuda" or "cpu". With no target: the GPU if there is one.

    Raises:
        DeviceError: there is no such device.
    """
    if target is None:
        target = "cuda" if cuda_available() else "cpu"
    if target == "cuda":
        cuda_device_count()
        return cuda_device(runtime_api().getDevice())
    if target == "cpu":
        return cpu_device()
    raise DeviceError(f"There is no target {target!r}. Choose 'cuda' or 'cpu'.")


def cuda_available() -> bool:
    try:
        return cuda_device_count() > 0
    except DeviceError:
        return False


def cuda_device_count() -> int:
    """At least 1, or a `DeviceError` that says what is missing."""
    try:
        runtime = runtime_api()
    except DeviceError as error:
        raise DeviceError(f"No CUDA GPU is available. {error}") from error
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        raise DeviceError(f"No CUDA GPU is available ({error}).\nUse the 'cpu' target.") from error


@functools.cache
def cuda_device(index: int) -> Device:
    properties = runtime_api().getDeviceProperties(index)
    name, major = properties["name"].decode(), properties["major"]
    capability = 10 * major + properties["minor"]
    if capability < OLDEST_CAPABILITY:
        raise DeviceError(f"{name} is sm_{capability}, and autofuse needs sm_{OLDEST_CAPABILITY} or later.")
    return Device(
        target="cuda",
        name=name,
        capability=capability,
        processors=properties["multiProcessorCount"],
        shared_bytes=properties["sharedMemPerBlockOptin"],
        # Clusters came with Hopper. Only the data-centre chips go past the portable size.
        max_cluster=1 if major < 9 else 16 if major in (9, 10) else 8,
        cache_bytes=properties["l2CacheSize"],
    )


@functools.cache
def cpu_device() -> Device:
    features = cpu_features()
    return Device(
        target="cpu",
        name=_cpu_info().get("model name") or platform.machine(),
        processors=cpu_threads(),
        cache_bytes=_last_level_cache_bytes(),
        vector_bytes=64 if "avx512f" in features else 32 if "avx2" in features else 16,
    )


def cpu_threads() -> int:
    """OMP_NUM_THREADS, or else the cores that this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(asked) if asked.isdecimal() and int(asked) else len(os.sched_getaffinity(0))


def cpu_features() -> frozenset[str]:
    info = _cpu_info()
    return frozenset(info.get("flags", info.get("Features", "")).split())  # x86 and Arm name them differently


@functools.cache
def _cpu_info() -> dict[str, str]:
    first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    fields = (line.partition(":") for line in first_core.splitlines())
    return {name.strip(): value.strip() for name, _, value in fields}


def _last_level_cache_bytes() -> int:
    levels = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    kibibytes = (int(level.read_text().strip().removesuffix("K")) for level in levels)
    return 1024 * max(kibibytes, default=32 * 1024)  # some virtual machines describe no caches
