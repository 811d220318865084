"""Where the caches live. Their entries are code that gets loaded, so a folder that others could fill is not used."""

from __future__ import annotations

import os
import stat
import warnings
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("AUTOFUSE_CACHE") or platformdirs.user_cache_dir("autofuse")).expanduser()


def private_folder(name: str) -> Path | None:
    """The folder of one cache, or None if there can be none that only this user can write."""
    folder = cache_folder() / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        warnings.warn(
            f"autofuse is not caching {name}, because other users can write to {folder}. "
            "Set AUTOFUSE_CACHE to a folder of your own.",
            RuntimeWarning,
            stacklevel=1,
        )
        return None
    return folder
