"""Starts a private Ray instance, or joins a cluster. Nothing else imports Ray before this has set it up."""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import secrets
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

from filelock import FileLock

from autofuse.runtime.devices import cuda_available, cuda_device_count
from autofuse.runtime.folders import cache_folder
from autofuse.tuner.problem import TuningError

LOOPBACK_ONLY = {
    # Despite its name this works on Linux. The node's address becomes 127.0.0.1, found without asking a resolver.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",  # other users of the machine can reach loopback
}
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it answers a plain SIGTERM with pages of native stack
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would copy the working directory
}
CONNECT_TIMEOUT_S, TURN_TIMEOUT_S = 5, 600
WORKERS_PER_GPU = 32  # they compile about as fast as one GPU checks and times
_joined: list[str | None] = []
"""The address that this process connected to, once it has."""


@dataclass(frozen=True)
class Node:
    id: str
    cpus: int
    gpus: int


def connect(address: str | None) -> Any:
    """Returns the `ray` module, connected until the process ends. A Ray that the caller started is used as it is."""
    if address:
        _host_and_port(address)
    if _joined and _joined[-1] != address and sys.modules["ray"].is_initialized():
        raise TuningError(f"This process already tunes on {_joined[-1] or 'a private Ray'}. Start another process.")
    if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
        _join(address) if address else _start_private()
        _joined.append(address)
    return sys.modules["ray"]


def live_nodes(ray: Any) -> list[Node]:
    return [
        Node(node["NodeID"], int(node["Resources"].get("CPU", 0)), int(node["Resources"].get("GPU", 0)))
        for node in ray.nodes()
        if node["Alive"]
    ]


@contextlib.contextmanager
def confined() -> Iterator[dict[str, float]]:
    """Ray nodes started in this block listen on loopback and contact nothing. Yields the `resources` to give them."""
    if "ray" in sys.modules and not LOOPBACK_ONLY.items() <= os.environ.items():
        raise TuningError(
            "Ray was imported before tuning began, so autofuse cannot keep it to this machine.\n"
            "Tune before importing Ray, or call ray.init() yourself first."
        )
    os.environ.update(LOOPBACK_ONLY | QUIET)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # from the environment, so ~/.ray is not written
    from ray._private.accelerators import get_all_accelerator_resource_names
    from ray._private.node import Node as RayNode

    # Even with no dashboard, Ray starts an API server that asks three cloud metadata addresses. Its autoscaler serves
    # metrics with no token. No setting stops either, and `patch` raises if a later Ray renames them.
    with (
        mock.patch.object(RayNode, "start_api_server", lambda node, **_: setattr(node, "_webui_url", "")),
        mock.patch.object(RayNode, "start_monitor", lambda node: None),
    ):
        # An explicit zero skips detection, which would look a TPU up in cloud metadata.
        yield dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0)


def _start_private() -> None:
    with confined() as resources:
        import ray
        from ray._private.utils import get_num_cpus

        gpus = cuda_device_count() if cuda_available() else 0
        quota = int(get_num_cpus(override_docker_cpu_warning=True))  # a container sees all the cores of its host
        # Not TMPDIR: the folder holds Unix sockets, whose paths may be about 100 characters long.
        folder = tempfile.mkdtemp(prefix="autofuse-", dir=os.environ.get("RAY_TMPDIR", "/tmp"))
        scratch = tempfile.mkdtemp(prefix="autofuse-")  # for what the compilers of a killed worker leave behind
        for path in (folder, scratch):
            atexit.register(shutil.rmtree, path, ignore_errors=True)
        atexit.register(ray.shutdown)
        try:
            with _turn_to_start(), mock.patch.dict(os.environ, TMPDIR=scratch):
                _init_quietly(
                    address="local",  # never RAY_ADDRESS, or a cluster that happens to run here
                    num_cpus=max(min(len(os.sched_getaffinity(0)), quota, WORKERS_PER_GPU * max(gpus, 1)), 1),
                    num_gpus=gpus,
                    resources=resources,
                    include_dashboard=False,
                    object_store_memory=200 * 2**20,
                    _temp_dir=folder,
                )
        except Exception as error:  # Ray raises this very class
            ray.shutdown()
            raise TuningError(f"Ray did not start: {error}\nIf the machine is busy, run the command again.") from error


@contextlib.contextmanager
def _turn_to_start() -> Iterator[None]:
    """Ray gives a node 30 seconds to start, which is too little if many start on the same cores."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # a read-only cache or a stuck holder only costs the turn-taking
            held.enter_context(FileLock(cache_folder() / "ray.lock", timeout=TURN_TIMEOUT_S))
        yield


def _init_quietly(address: str, **options: Any) -> None:
    import ray

    # Whatever the options, Ray reports each dead worker on standard output, where JSON may go. The search records them.
    with mock.patch("ray._private.worker.listen_error_messages", lambda *_: None):
        ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL, **options)


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or not host or "/" in host or "@" in host:
        raise TuningError("A Ray address is HOST:PORT, as `ray start --head` prints it.")
    return host.strip("[]"), int(port)


def _join(address: str) -> None:
    os.environ.update(QUIET)
    try:
        socket.create_connection(_host_and_port(address), CONNECT_TIMEOUT_S).close()  # Ray retries for minutes
        _init_quietly(address=address)
    except (OSError, OverflowError, RuntimeError, ValueError) as error:
        raise TuningError(
            f"Cannot join the Ray cluster at {address}: {error}\nRun autofuse on one of its nodes, with its token."
        ) from error
