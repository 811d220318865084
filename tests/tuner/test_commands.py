"""`autofuse tune` and `autofuse bench`, each in a process of its own, as people run them."""

import contextlib
import ipaddress
import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from autofuse.runtime.devices import cpu_device
from autofuse.store.store import Store
from autofuse.tuner.history import VERSION
from tests.tuner.problems import default_build, softmax

WORKLOAD = """\
import numpy as np
import autofuse as af

@af.workload(af.spec((64, 256), "float32"))
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)
"""
UNSUPPORTED = """
@af.workload(af.spec((8, 8), "float32"))
def spectrum(x):
    return np.linalg.eigvals(x)
"""
RECORD = softmax().on(cpu_device())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    Path("workload.py").write_text(WORKLOAD)


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=600)


def autofuse(line):
    return python("-m", "autofuse", *line.split())


def members(session):
    """The command lines of a session's live processes, by id."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, own_session = stat.read_text().rpartition(")")[2].split()[:4]
            if int(own_session) == session and state != "Z":
                found[int(stat.parent.name)] = (stat.parent / "cmdline").read_text()
    return found


def addresses(pids):
    """Both ends of these processes' IP sockets. A listener has one."""
    inodes = set()
    for descriptor in (path for pid in pids for path in Path(f"/proc/{pid}/fd").glob("*")):
        with contextlib.suppress(OSError):
            inodes.add(os.readlink(descriptor).removeprefix("socket:[").removesuffix("]"))
    tables = (path.read_text().splitlines()[1:] for path in Path("/proc/net").glob("[tu][cd]p*"))
    for fields in (line.split() for table in tables for line in table):
        for end in fields[1:3] if fields[9] in inodes else ():
            host, port = end.split(":")
            if int(port, 16):
                raw = bytes.fromhex(host)
                address = ipaddress.ip_address(b"".join(raw[at : at + 4][::-1] for at in range(0, len(raw), 4)))
                yield getattr(address, "ipv4_mapped", None) or address


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextlib.contextmanager
def long_search(database, **streams):
    """A `tune` that has saved a best schedule and new trials, and would go on for long."""
    before = len(Store(database).trials(RECORD, VERSION))
    command = [sys.executable, "-m", "autofuse", "tune", "workload.py", "--budget", "600"]
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as ray_folder:
        environment = os.environ | {"RAY_TMPDIR": ray_folder, "TMPDIR": ray_folder, "TERM": "xterm"}
        process = subprocess.Popen(command, env=environment, start_new_session=True, **streams)
        try:
            store = Store(database)
            wait_until(lambda: store.best(RECORD) and len(store.trials(RECORD, VERSION)) > before + 1, 300)
            yield process
        finally:
            for pid in members(process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            process.wait()


@pytest.mark.parametrize(
    ("source", "line", "message"),
    [
        (None, "tune absent.py", "no workload file absent.py"),
        ("x = 1 / 0", "tune workload.py", r"ZeroDivisionError.*\n.*workload.py:1"),
        ("import numpy as np, autofuse as af" + UNSUPPORTED, "tune workload.py", r"(?s)eigvals.*workload.py:4"),
        (None, "tune workload.py --target cuda", "No CUDA GPU"),
        (None, "tune workload.py --ray-address nonsense", "HOST:PORT"),
        (None, "bench", "no schedule to time"),
    ],
    ids=["file", "exception", "operation", "gpu", "address", "bench"],
)
def test_a_mistake_gets_a_short_message_and_leaves_no_database(private_database, source, line, message):
    Path("workload.py").write_text(source or WORKLOAD)
    ran = autofuse(line)
    assert (ran.returncode, ran.stdout) == (1, "")
    assert re.search(message, ran.stderr)
    assert "Traceback" not in ran.stderr
    assert len(ran.stderr.splitlines()) < 8
    assert not private_database.exists()


def test_a_damaged_database_is_refused_and_left_as_it_is(private_database):
    private_database.write_bytes(b"not a database" * 100)
    ran = autofuse("tune workload.py")
    assert (ran.returncode, "Traceback" in ran.stderr) == (1, False)
    assert private_database.read_bytes() == b"not a database" * 100


def test_tune_prints_a_table_then_skips_and_bench_finds_a_regression():
    Path("workload.py").write_text(WORKLOAD + UNSUPPORTED)
    ran = autofuse("tune workload.py --trials 2")
    heading, row = (line.split("\t") for line in ran.stdout.splitlines())
    cells = dict(zip(heading, row, strict=True))
    assert (cells["workload"], cells["shape"], cells["trials"]) == ("softmax", "float32[64, 256]", "2")
    assert all(re.match(r"\d", cells[name]) for name in ("default", "tuned", "GB/s", "of copy"))
    assert (ran.returncode, "error: spectrum" in ran.stderr) == (1, True)

    ran = autofuse("tune workload.py --trials 2 --only softmax --json")
    [data], best = json.loads(ran.stdout), Store(None).best(RECORD)
    assert (ran.returncode, data["state"], data["time_us"]) == (0, "already tuned", best.time_us)

    Store(None).offer(RECORD, replace(best, time_us=1e-3), replace=True)
    other = softmax(rows=32).on(cpu_device())
    Store(None).offer(other, replace(best, steps=default_build(softmax(rows=32), cpu_device()).steps, time_us=1e6))
    ran = autofuse("bench --json --tolerance 1000")
    assert (ran.returncode, [row["verdict"] for row in json.loads(ran.stdout)]) == (1, ["slower", "ok"])
    assert all(row["unfused_us"] > 0 for row in json.loads(ran.stdout))
    assert Store(None).best(RECORD).time_us == 1e-3


def test_missed_tunes_exactly_the_shapes_that_missed_and_needs_no_file(monkeypatch):
    assert "No missed shape" in autofuse("tune --missed").stderr
    call = "from workload import *; x = np.ones((5, 77), 'f4'); softmax(x); print(softmax.lookup(x).origin)"
    monkeypatch.setenv("AUTOFUSE_RECORD_MISSES", "1")
    assert python("-c", call).stdout == "default\n"
    Path("workload.py").rename("hidden")
    assert [row["shape"] for row in json.loads(autofuse("tune --missed --trials 1 --json").stdout)] == [
        "float32[5, 77]"
    ]
    Path("hidden").rename("workload.py")
    assert python("-c", call).stdout == "exact\n"
    assert not Store(None).missed()


def test_kill_and_ctrl_c_keep_the_trials_free_the_machine_and_resume(private_database):
    store = Store(private_database)
    with long_search(private_database) as process:
        found = list(addresses(members(process.pid)))
        assert found
        assert all(address.is_loopback for address in found)
        process.kill()
        wait_until(lambda: all("Agent" in line for line in members(process.pid).values()), 30)
    kept = store.trials(RECORD, VERSION)

    screen, terminal = pty.openpty()
    shown = []

    def read_screen():
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown.append(chunk)

    reader = threading.Thread(target=read_screen, daemon=True)
    reader.start()
    with long_search(private_database, stderr=terminal) as process:
        os.close(terminal)
        wait_until(lambda: b"of copy" in b"".join(shown), 30)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
        wait_until(lambda: not members(process.pid), 30)
    reader.join()
    os.close(screen)
    assert b"the same command resumes" in b"".join(shown)
    assert b"Traceback" not in b"".join(shown)
    assert [search.outcome for search in store.searches(RECORD)] == [None, "interrupted"]
    trials = store.trials(RECORD, VERSION)
    assert trials[: len(kept)] == kept
    searched = [trial.digest for trial in trials if trial.time_us and trial.phase in ("seed", "sample", "descent")]
    assert len(searched) == len(set(searched))


def test_a_cluster_that_does_not_answer_is_reported_at_once(private_database):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        ran = autofuse(f"tune workload.py --ray-address 127.0.0.1:{deaf.getsockname()[1]}")
    assert (ran.returncode, ran.stderr.partition(" at ")[0]) == (1, "error: Cannot join the Ray cluster")
    assert not private_database.exists()
