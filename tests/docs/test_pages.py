"""The README and the manual say what is true: their examples run, and what they name exists."""

import importlib.util
import os
import re
import shlex
import subprocess
import sys

import pytest
import typer.main

from autofuse.cli import app
from autofuse.runtime.devices import cuda_available
from tests.docs.pages import FENCE, PAGES, ROOT, SHELLS, blocks_of


def pages(wanted=lambda block: True):
    chosen = [page for page in PAGES if any(map(wanted, blocks_of(page)))]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.stem)


def is_met(need):
    return cuda_available() if need == "gpu" else importlib.util.find_spec(need) is not None


@pages(lambda block: block.is_run)
def test_the_examples_run(page, tmp_path):
    blocks = [block for block in blocks_of(page) if block.is_run]
    unmet = [need for need in sorted(set().union(*(block.needs for block in blocks))) if not is_met(need)]
    if all(block.needs.intersection(unmet) for block in blocks):
        pytest.skip(f"needs {', '.join(unmet)}")
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "tests.docs.running", page, *unmet]
    environment = os.environ | {"PYTHONPATH": path}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr


@pages(lambda block: block.language in SHELLS)
def test_the_commands_and_their_options_exist(page):
    commands = typer.main.get_command(app).commands
    shell = "\n".join(block.code for block in blocks_of(page) if block.language in SHELLS)
    for name, rest in re.findall(r"(?m)^(?:\w+=\S+ )*(?:\.venv/bin/)?autofuse (\w+)([^|\n]*)", shell):
        known = {"--help", *(option for parameter in commands[name].params for option in parameter.opts)}
        assert {word.partition("=")[0] for word in shlex.split(rest, comments=True) if word.startswith("--")} <= known
    for module in re.findall(r"python -m ((?:benchmarks|tests)[\w.]*)", page.read_text()):
        path = ROOT / module.replace(".", "/")
        assert path.with_suffix(".py").exists() or (path / "__main__.py").exists(), module


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text()))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
