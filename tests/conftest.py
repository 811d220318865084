"""Settings for every test: a private database and binary cache, and visible skips without a GPU."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from tests.store.servers import any_database, postgres_url  # noqa: F401


def pytest_addoption(parser):
    parser.addoption("--examples", type=int, help="cases drawn by each random test (default: a small sample)")


def pytest_configure(config):
    # A shell starts background jobs with Ctrl-C ignored, and the processes that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Set before collection, so that imports, wide-scoped fixtures and child processes are covered too.
    private = Path(tempfile.mkdtemp(prefix="autofuse-tests-"))
    config.add_cleanup(lambda: shutil.rmtree(private, ignore_errors=True))
    for name in [name for name in os.environ if name.startswith("AUTOFUSE_") and "_TEST_" not in name]:
        del os.environ[name]
    if examples := config.getoption("--examples"):
        os.environ["AUTOFUSE_TEST_EXAMPLES"] = str(examples)
    os.environ["AUTOFUSE_DB"] = str(private / "autofuse.db")
    os.environ["AUTOFUSE_CACHE"] = str(private / "cache")


@pytest.fixture(autouse=True)
def private_database(tmp_path_factory, monkeypatch):
    """The path of this test's own default database, which does not exist yet."""
    path = tmp_path_factory.mktemp("db") / "autofuse.db"
    monkeypatch.setenv("AUTOFUSE_DB", str(path))
    return path


def _has_gpu():
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):  # CuPy reports a missing driver as a RuntimeError
        return False


REQUIREMENTS = {
    "gpu": (_has_gpu, "needs CuPy and a CUDA device"),
    "emulator": (lambda: shutil.which("g++"), "needs g++ to run CUDA text on the host"),
}


def pytest_collection_modifyitems(items):
    for marker, (is_met, reason) in REQUIREMENTS.items():
        needing = [item for item in items if item.get_closest_marker(marker)]
        if needing and not is_met():
            for item in needing:
                item.add_marker(pytest.mark.skip(reason=reason))
