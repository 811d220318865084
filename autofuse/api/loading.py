"""Loads a workload file as Python would import it."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from autofuse.api.jit import Jit
from autofuse.api.workloads import Workload, collecting
from autofuse.errors import AutofuseError, TraceError
from autofuse.frontend.scope.libraries import is_library

if TYPE_CHECKING:
    from autofuse.api.model import ModelWorkload

_HOW_TO_DECLARE = """Declare one like this:

    import autofuse as af

    @af.workload(af.spec((4096, 1024), "float32"))
    def double(x):
        return x + x"""

_neighbours: set[str] = set()
"""The top-level modules that the last file imported from beside itself. The next may have others of the same names."""


class WorkloadError(AutofuseError):
    """A workload file cannot be loaded, or its function fails."""


def load_workloads(path: str | os.PathLike[str]) -> list[Workload | ModelWorkload]:
    """Runs the file, though not as `__main__`, and returns what it and the modules that it imports declare."""
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise WorkloadError(f"Cannot read the workload file {path}: {error.strerror}.") from error
    with collecting() as declared, as_workload_error(f"Loading {path}"):
        module = _run(Path(path).resolve(), source)
    # A function that was imported before the file ran declared its workloads then.
    declared += [each for value in vars(module).values() if type(value) is Jit for each in value.workloads]
    grouped = (each.function.workloads if isinstance(each, Workload) else [each] for each in declared)
    workloads = list({id(each): each for group in grouped for each in group}.values())
    if not workloads:
        raise WorkloadError(f"{path} declares no workloads. {_HOW_TO_DECLARE}")
    return workloads


@contextlib.contextmanager
def as_workload_error(action: str) -> Iterator[None]:
    """Turns what the user's code raises into a short message that names its line."""
    try:
        yield
    except TraceError:
        raise
    except SyntaxError as error:
        raise WorkloadError(
            f"{action} failed: SyntaxError: {error.msg}\n  at {error.filename}:{error.lineno}"
        ) from error
    except (Exception, SystemExit) as error:
        message = f"{action} failed: {type(error).__name__}: {error}"
        frames = [pair for pair in traceback.walk_tb(error.__traceback__) if not is_library(pair[0].f_globals)]
        for place in traceback.StackSummary.extract(frames[-1:]):
            if f"{place.filename}:{place.lineno}" not in message:
                message += f"\n  at {place.filename}:{place.lineno}, in {place.name}: {place.line}"
        raise WorkloadError(message) from error


def _run(path: Path, source: bytes) -> ModuleType:
    packages = list(itertools.takewhile(_is_package, path.parents))
    root = path.parents[len(packages)]
    # As under `python file.py` and `python -m package.file` at once. They stay, for imports inside functions.
    sys.path.insert(0, str(root))
    sys.path.extend(folder for folder in (str(path.parent), os.getcwd()) if folder not in sys.path)
    _forget_neighbours()
    before = set(sys.modules)
    arguments, sys.argv = sys.argv, [str(path)]
    try:
        with contextlib.redirect_stdout(sys.stderr):  # the command's own output may be JSON
            return _execute(path, source, ".".join(package.name for package in reversed(packages)))
    finally:
        sys.argv = arguments
        for name in set(sys.modules) - before:
            if any((folder / entry).exists() for folder in (root, path.parent) for entry in (name, f"{name}.py")):
                _neighbours.add(name)


def _execute(path: Path, source: bytes, package: str) -> ModuleType:
    code = compile(source, path, "exec", dont_inherit=True)  # from bytes, which honours a BOM or a coding line
    name = f"{package}.{path.stem}" if package else path.stem
    if package:
        imported = importlib.import_module(package)
        if path.stem == "__init__":
            return imported
        if name in sys.modules:
            return sys.modules[name]
    while name in sys.modules or name in sys.stdlib_module_names:
        name += "_"
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__package__ = str(path), package
    exec(code, vars(module))
    return module


def _is_package(folder: Path) -> bool:
    return folder.name.isidentifier() and (folder / "__init__.py").is_file()


def _forget_neighbours() -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] in _neighbours]:
        del sys.modules[name]
    _neighbours.clear()
    importlib.invalidate_caches()
