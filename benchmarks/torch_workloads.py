"""The cases of workloads.py as PyTorch functions, for the torch.compile backend."""

import os

import autofuse as af
from benchmarks.cases import select
from benchmarks.harness import specs

for case in select(os.environ.get("BENCHMARK_CASES", "suite").split()):
    globals()[case.name] = af.model(case.torch, tuple(specs(case)), name=case.name)
