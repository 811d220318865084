"""Checks and times one case on the GPU, in the process that `harness.Worker` starts."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from autofuse.api.pytorch.backend import compile_graph
from benchmarks import peers
from benchmarks.cases import select
from benchmarks.harness import use_database, workload
from benchmarks.suite.agreement import disagreement
from benchmarks.suite.timing import argument_sets, busy_us, copy_us


def reference(case: Any, arguments: list[torch.Tensor]) -> list[torch.Tensor]:
    """Eager PyTorch, with 16-bit floats widened first."""
    return tree_leaves(case.torch(*(a.float() if a.is_floating_point() and a.itemsize < 4 else a for a in arguments)))


def differences(results: Any, expected: list[torch.Tensor]) -> list[str]:
    found = []
    for got, want in zip(tree_leaves(results), expected, strict=True):
        wide = torch.promote_types(got.dtype, torch.float32)
        found.append(disagreement(got.to(wide), want.to(wide), str(got.dtype).removeprefix("torch.")))
    return [f"result {number}: {text}" for number, text in enumerate(found) if text]


def measure(name: str, databases: dict[str, str], rivals: list[str]) -> dict[str, Any]:
    """Times each contender that `databases` names, with its database, then the copy and each peer in `rivals`."""
    [case] = select([name])
    sets, row, problems = argument_sets(case), {}, []
    expected = reference(case, sets[0])
    for contender, database in databases.items():
        use_database(database)
        function = peers.compiled(case, backend=compile_graph) if contender == "backend" else workload(case)
        results = function(*sets[0])
        problems += [f"{contender}: {text}" for text in differences(results, expected)]
        if contender != "backend":
            found = function.lookup(*sets[0])
            row |= {f"{contender}_origin": found.origin, f"{contender}_steps": str(found.schedule).splitlines()}
        row[contender] = busy_us(function, sets)
    moved = sum(a.nbytes for a in [*sets[0], *tree_leaves(results)])
    row |= {"megabytes": moved / 1e6, "copy": copy_us(moved)}
    row |= {peer: peers.peer_us(peer, case, sets) for peer in rivals}
    return row | {"problem": "; ".join(problems)}
