import os
import subprocess
import sys
from pathlib import Path

SCRIPT = """
import autofuse as af
from autofuse.ir.device import H100
from benchmarks.cases import select
from benchmarks.harness import specs

for case in select(["suite"]):
    for target in (H100, "cpu"):
        print(af.jit(case.array).lookup(*specs(case), target=target).code.program.body)
"""


def test_every_process_generates_the_same_source():
    """Or else the binary cache would miss, and a stored schedule could give other bits."""

    def sources(seed):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=Path(__file__).parents[2], env=environment)
        return output.decode().splitlines()

    assert sources("1") == sources("2")
