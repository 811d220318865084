"""The suite as a workload file: `autofuse tune benchmarks/workloads.py`, from the repository's root.

BENCHMARK_CASES names other cases or groups, separated by spaces.
"""

import os

from benchmarks.cases import select
from benchmarks.harness import workload

globals().update({case.name: workload(case) for case in select(os.environ.get("BENCHMARK_CASES", "suite").split())})
