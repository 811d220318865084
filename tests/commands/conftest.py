import sys
import warnings
from typing import NamedTuple

import pytest

from autofuse import cli


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def autofuse(monkeypatch, capsys, tmp_path):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["autofuse", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        status, (out, err) = stop.value.code, capsys.readouterr()
        return Ran(1, out, err + status) if isinstance(status, str) else Ran(status, out, err)

    return run
