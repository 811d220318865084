"""Workload files as people save them."""

import sys

import pytest

import autofuse as af
from autofuse.api.loading import WorkloadError, load_workloads

HEADER = "import numpy as np\nimport autofuse as af\n"
SCALED = '@af.workload(af.spec((4, 8), "f32"))\ndef scaled(x):\n    return x * FACTOR\n'


@pytest.fixture(autouse=True)
def private_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def write(folder, files):
    """Returns the path of the first file."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / next(iter(files))


def factor_of(path):
    [workload] = load_workloads(path)
    assert len(workload.problems("cpu")) == 1
    return workload.function.__wrapped__(1)


@pytest.mark.parametrize(
    "files",
    [
        {"work.py": f"{HEADER}from helpers import FACTOR\n{SCALED}", "helpers.py": "FACTOR = 3"},
        {
            "shop/tuning/work.py": f"{HEADER}from ..a import ONE\nfrom shop.tuning.b import TWO\nFACTOR = ONE + TWO\n"
            + SCALED,
            "shop/__init__.py": "",
            "shop/a.py": "ONE = 1",
            "shop/tuning/__init__.py": "",
            "shop/tuning/b.py": "TWO = 2",
        },
        {"shop/work.py": f"{HEADER}FACTOR = 3\n{SCALED}", "shop/__init__.py": "from .work import scaled"},
        {"work.py": "from my_kernels import scaled", "my_kernels.py": f"{HEADER}FACTOR = 3\n{SCALED}"},
        {"work.py": f"{HEADER}FACTOR = 3\n{SCALED}if __name__ == '__main__':\n    raise SystemExit('ran')\n"},
        {"mes modèles/été 2.v1.py": f"{HEADER}FACTOR = 3\n{SCALED}"},
        {"work.py": f"\ufeff{HEADER}FACTOR = 3  # é\n{SCALED}".replace("\n", "\r\n")},
        {"work.py": f"# coding: latin-1\n{HEADER}FACTOR = len('été')\n{SCALED}".encode("latin-1")},
        {"random.py": f"{HEADER}FACTOR = 3\n{SCALED}"},
        {"work": f"{HEADER}import argparse\nargparse.ArgumentParser().parse_args()\nFACTOR = 3\n{SCALED}"},
        {
            "work.py": f"from __future__ import annotations\n{HEADER}import dataclasses\n"
            f"@dataclasses.dataclass\nclass Settings:\n    factor: int = 3\nFACTOR = Settings().factor\n{SCALED}"
        },
    ],
    ids=[
        "sibling",
        "package",
        "imported by its package",
        "declared next door",
        "main block",
        "spaces and accents",
        "BOM and CRLF",
        "coding line",
        "named like a standard module",
        "script",
        "dataclass",
    ],
)
def test_files_that_load(tmp_path, files):
    assert factor_of(write(tmp_path, files)) == 3


def test_two_files_with_siblings_of_one_name(tmp_path):
    for factor in (2, 5):
        files = {"work.py": f"{HEADER}from helpers import FACTOR\n{SCALED}", "helpers.py": f"FACTOR = {factor}"}
        assert factor_of(write(tmp_path / str(factor), files)) == factor


def test_workloads_made_in_a_loop_come_in_order_and_prints_stay_off_stdout(tmp_path, capsys):
    text = f"{HEADER}print('hello')\nfor f in (np.exp, np.log):\n    af.workload(af.spec(4, np.float16))(f)\n"
    assert [workload.name for workload in load_workloads(write(tmp_path, {"work.py": text}))] == ["exp", "log"]
    assert capsys.readouterr() == ("", "hello\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("@af.jit\ndef f(x):\n    return x\n", r"(?s)declares no workloads.*@af\.workload"),
        ("1 / 0\n", r"(?s)ZeroDivisionError.*work\.py:3"),
        ("def f(:\n", r"(?s)SyntaxError.*work\.py:3"),
        ("import no_such_module\n", r"(?s)no_such_module.*work\.py:3"),
        ("raise SystemExit(0)\n", r"(?s)SystemExit.*work\.py:3"),
        ("af.spec(4, 'float17')\n", r"(?s)not a supported dtype.*work\.py:3"),
    ],
)
def test_files_that_fail_say_where(tmp_path, text, message):
    with pytest.raises(WorkloadError, match=message):
        load_workloads(write(tmp_path, {"work.py": HEADER + text}))


@pytest.mark.parametrize("name", ["missing.py", "."])
def test_a_path_that_is_no_file(tmp_path, name):
    with pytest.raises(WorkloadError, match="Cannot read"):
        load_workloads(tmp_path / name)


def test_one_failing_function_leaves_the_others(tmp_path):
    text = f"{HEADER}{SCALED}@af.workload(np.ones((3, 3)))\ndef inverse(x):\n    return np.linalg.inv(x)\n"
    text += "@af.workload(np.ones(3))\ndef fine(x):\n    return -x\n"
    undefined, unsupported, fine = load_workloads(write(tmp_path, {"work.py": text}))
    with pytest.raises(WorkloadError, match=r"(?s)NameError.*work\.py:5"):
        undefined.problems("cpu")
    with pytest.raises(af.TraceError, match=r"(?s)linalg\.inv.*work\.py:8"):
        unsupported.problems("cpu")
    assert len(fine.problems("cpu")) == 1
