"""`af.model`: what it finds, what it leaves alone, and that a compiled model then runs what was tuned."""

import copy
import json
import subprocess
import sys

import pytest
import torch
from torch import nn

import autofuse as af
from autofuse.api.loading import load_workloads
from autofuse.store.catalog import Catalog
from tests.pytorch.watching import Watcher

WORKLOAD = """
import autofuse as af
from torch import nn

block = [module for _ in range(3) for module in (nn.Linear(32, 32), nn.LayerNorm(32), nn.GELU())]
net = nn.Sequential(*block)
af.model(net, af.spec((64, 32), "float32"), name="net", train=True)
"""


def test_a_census_counts_calls_and_changes_nothing(device):
    layers = [module for _ in range(3) for module in (nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout())]
    model, x = nn.Sequential(*layers), torch.randn(4, 8, requires_grad=True)
    before, seed = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    census = af.model(model, x, train=True, loss=torch.sum).census(device)
    assert census.name == "Sequential training"
    assert sum(calls for problem, calls in census.fusions if "batch_norm_backward" in problem.name) == 3
    assert len(census.fusions) < sum(calls for _, calls in census.fusions)
    assert census.other_us > 0
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(tensor.grad is None for tensor in (x, *model.parameters()))
    assert torch.equal(torch.get_rng_state(), seed)


def test_specs_dims_keywords_and_autocast():
    def embed(ids, table):
        return (table[ids] @ table.t()).tanh()

    ids = af.spec((af.Dim("tokens", [3, 10]),), "int64", between=(0, 5))
    census = af.model(embed, {"ids": ids, "table": af.spec((5, 4), "f32")}, autocast="bf16").census("cpu")
    found = [
        (str(p.graph.arrays[0].dtype), p.signature.layouts[0].shape) for p, _ in census.fusions if p.name == "tanh"
    ]
    assert found == [("bfloat16", (3, 5)), ("bfloat16", (10, 5))]


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: af.model("net", ()), "takes a torch.nn.Module or a function"),
        (lambda: af.model(nn.GELU(), torch.ones(2), loss=torch.sum), "Add train=True"),
        (lambda: af.model(nn.GELU(), torch.ones(2), train=True), "no result requires a gradient"),
        (lambda: af.model(nn.Linear(2, 2), torch.ones(3, 2)), "nothing to fuse"),
        (lambda: af.model(nn.Linear(2, 2), torch.ones(3, 5)), "Linear failed"),
    ],
)
def test_mistakes_are_explained(declare, message):
    with pytest.raises(af.AutofuseError, match=message):
        declare().census("cpu")


class Origins(Watcher):
    def __init__(self):
        super().__init__()
        self.origins = []

    def launcher(self, fusion, trace):
        launch = super().launcher(fusion, trace)

        def noted(*arguments):
            self.origins.append(launch.lookup(*arguments).origin)
            return launch(*arguments)

        return noted


def test_a_tuned_model_runs_its_stored_schedules(tmp_path, private_database):
    (path := tmp_path / "workload.py").write_text(WORKLOAD)
    command = [sys.executable, "-m", "autofuse", "tune", path, "--target", "cpu", "--trials", "2", "--json"]
    outcomes = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert len(outcomes) == 2  # one forward and one backward fusion serve the three layers
    [model] = Catalog(private_database).models()
    assert (model.name, model.step_us > 0) == ("net", True)

    torch.compiler.reset()
    backend, [workload] = Origins(), load_workloads(path)
    torch.compile(workload.module, backend=backend)(torch.randn(64, 32)).sum().backward()
    assert backend.origins == ["exact"] * 6
