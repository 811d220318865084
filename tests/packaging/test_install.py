"""A wheel and a git URL each give a whole autofuse. Dependencies are borrowed from the running environment."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import urllib.request
import venv
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = ("pyproject.toml", "README.md", "autofuse", "db")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--quiet")
WORKLOAD = """
import numpy as np
import autofuse as af

@af.workload(af.spec((8, 64), "float32"))
def centre(x):
    return x - x.max(axis=1, keepdims=True)

if __name__ == "__main__":
    x = np.arange(512, dtype=np.float32).reshape(8, 64)
    np.testing.assert_array_equal(centre(x), x - x.max(axis=1, keepdims=True))
    print(centre.lookup(x).origin, af.__file__)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of the sources as they are now, so that building leaves nothing in the real checkout."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, checkout)
    [built] = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def git_url(checkout):
    if not shutil.which("git"):
        pytest.skip("needs git")
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for arguments in (["init"], ["add", *SOURCES], ["commit", "--no-verify", "--message", "Sources"]):
        run(*git, *arguments, cwd=checkout)
    return f"git+{checkout.as_uri()}"


def test_the_wheel_holds_every_source_file_under_one_top_level_name(checkout, wheel):
    def files(folder, packaged_as):
        return {f"{packaged_as}/{path.relative_to(folder)}" for path in folder.rglob("*") if path.is_file()}

    for_developers = {"autofuse/migrations/alembic.ini", "autofuse/migrations/script.py.mako"}
    expected = files(checkout / "autofuse", "autofuse") | files(checkout / "db", "autofuse/migrations")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected - for_developers
    assert "autofuse/py.typed" in expected
    assert wheel.name.endswith("py3-none-any.whl")


def test_every_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = {re.match(r"[\w-]+", line)[0].lower().replace("-", "_") for line in project["dependencies"]}
    nodes = [node for path in (ROOT / "autofuse").rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    in_extras = {"torch", "networkx", "cupy", "cupyx", "cuda"}
    homes = packages_distributions()
    for name in {name.partition(".")[0] for name in imported} - sys.stdlib_module_names - in_extras - {"autofuse"}:
        assert {home.lower().replace("-", "_") for home in homes[name]} & required, f"{name} is not a dependency"


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_an_install_tunes_looks_up_migrates_and_serves_outside_the_checkout(source, request, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    python, autofuse = home / "bin" / "python", home / "bin" / "autofuse"
    # A folder named in a .pth file is searched last, and its own .pth files, an editable autofuse's too, are not read.
    Path(sysconfig.get_path("purelib", vars={"base": home}), "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    outside = {"cwd": tmp_path, "env": {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}}
    requirement = request.getfixturevalue(source)
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", "--no-compile", requirement, **outside)
    (tmp_path / "workload.py").write_text(WORKLOAD)

    [tuned] = json.loads(run(autofuse, "tune", "workload.py", "--target", "cpu", "--trials", "2", "--json", **outside))
    assert tuned["time_us"] > 0
    origin, package = run(python, "workload.py", **outside).strip().split(" ", 1)
    assert origin == "exact"
    assert Path(package).is_relative_to(home)

    with subprocess.Popen(
        [autofuse, "dashboard", "--port", "0"], stdout=subprocess.PIPE, text=True, **outside
    ) as server:
        try:
            site = re.search(r"http://\S+", server.stdout.readline())[0]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            pages = {
                "": "centre",
                "shapes/1/schedule": "kernel0",
                "static/style.css": "--accent",
                "workloads/1": "bytes moved",
            }
            for path, sign in pages.items():
                with direct.open(site + path) as response:
                    assert sign in response.read().decode()
        finally:
            server.terminate()
