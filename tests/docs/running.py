"""Runs one page's examples in the current folder: python -m tests.docs.running PAGE [REQUIREMENTS THAT ARE NOT MET]"""

import contextlib
import doctest
import io
import re
import subprocess
import sys
import types
from pathlib import Path

from tests.docs.pages import SHELLS, blocks_of

LENIENCE = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_shell(block):
    script = (
        f'autofuse() {{ "{sys.executable}" -m autofuse "$@"; }}\npython() {{ "{sys.executable}" "$@"; }}\n{block.code}'
    )
    return subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.PIPE, text=True).stdout


def run_python(block, page, module):
    if saved := re.match(r"# (\w+\.py)\n", block.code):
        Path(saved[1]).write_text(block.code)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile("\n" * (block.line - 1) + block.code, str(page), "exec"), vars(module))
    return printed.getvalue()


def main(page, unmet):
    module = sys.modules["example"] = types.ModuleType("example")
    sys.path.insert(0, "")
    for block in blocks_of(page):
        if block.is_run and block.needs.isdisjoint(unmet):
            printed = run_shell(block) if block.language in SHELLS else run_python(block, page, module)
            if block.output is not None and not doctest.OutputChecker().check_output(block.output, printed, LENIENCE):
                sys.exit(f"{page}:{block.line} prints\n{printed}\nand not\n{block.output}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
