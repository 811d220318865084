"""The manual's table of operators names only what is implemented."""

import operator
import re
from pathlib import Path

import numpy as np
import scipy.special

from autofuse.frontend import tracer  # noqa: F401  (fills the table)
from autofuse.frontend.dispatch import IMPLEMENTATIONS
from autofuse.frontend.scope.libraries import indexer_name, table_key


def test_every_listed_function_is_implemented():
    text = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
    rows = re.findall(r"^\| (.+?) \| (.+) \|$", text.split("| Kind | Functions |")[1].split("\n\n")[0], re.MULTILINE)
    assert len(rows) > 10
    for kind, cell in rows:
        for name in re.findall(r"`([a-z][\w.]*)`", cell):
            function = operator.attrgetter(name)(scipy.special if "scipy" in kind else np)
            assert table_key(function.__getitem__ if indexer_name(function) else function) in IMPLEMENTATIONS, name
