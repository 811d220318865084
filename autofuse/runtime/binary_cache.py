"""Binaries on disk. The cache only saves time: a damaged entry is a miss, and a full or read-only disk is no error."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path

from autofuse.runtime.binary import Binary, Usage
from autofuse.runtime.folders import private_folder

ENTRIES_PER_SHELF = 64
"""Entries are spread over 256 shelves, and each keeps its most recently used."""


def cached(key: str, build: Callable[[], Binary]) -> Binary:
    """The binary stored under `key`, which is built and stored if there is none."""
    folder = private_folder("binaries")
    if folder is None:
        return build()
    name = hashlib.sha256(key.encode()).hexdigest()
    entry = folder / name[:2] / name[2:]
    binary = _read(entry)
    if binary is None:
        binary = build()
        with contextlib.suppress(OSError):
            _write(entry, binary)
    return binary


def _read(entry: Path) -> Binary | None:
    try:
        checksum, _, content = entry.read_bytes().partition(b"\n")
    except OSError:
        return None
    if checksum != _checksum(content):
        return None
    with contextlib.suppress(OSError):
        os.utime(entry)
    usage, _, image = content.partition(b"\n")
    return Binary(image, {name: Usage(*figures) for name, figures in json.loads(usage).items()})


def _write(entry: Path, binary: Binary) -> None:
    usage = json.dumps({name: astuple(figures) for name, figures in binary.usage.items()})
    content = usage.encode() + b"\n" + binary.image
    entry.parent.mkdir(mode=0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=entry.parent, delete=False) as partial:
        partial.write(_checksum(content) + b"\n" + content)
    os.replace(partial.name, entry)
    for stale in sorted(entry.parent.iterdir(), key=os.path.getmtime)[:-ENTRIES_PER_SHELF]:
        stale.unlink()


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
