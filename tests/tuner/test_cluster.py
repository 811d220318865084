"""A Ray cluster of three nodes on loopback. Its GPUs are make-believe; the CUDA that it compiles for them is real."""

import os
import shutil
import tempfile
import threading
import time
import zlib
from dataclasses import replace
from pathlib import Path

import pytest

from autofuse.ir.device import H100
from autofuse.store.catalog import Catalog, Selection
from autofuse.store.records import Status
from autofuse.store.store import Store
from autofuse.tuner import Settings, TuningError, builder, cluster
from autofuse.tuner.history import VERSION
from autofuse.tuner.problem import State
from autofuse.tuner.runner import Floor, Measurement, Runner
from autofuse.tuner.session import Session
from tests.tuner.problems import softmax

MODELS = {"Fast GPU": 100.0, "Slow GPU": 1000.0}  # the least time on each
NODES = [("Fast GPU", 1), ("Fast GPU", 1), ("Slow GPU", 1)]


@pytest.fixture(scope="module")
def nodes(own_ray):
    """Built in Python, because `ray start` runs the server that `confined` keeps from starting."""
    folder = tempfile.mkdtemp(prefix="autofuse-", dir="/tmp")
    with pytest.MonkeyPatch.context() as patch, cluster.confined() as resources:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        quick_to_notice = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
        try:
            for model, gpus in NODES:
                options = {} if nodes.head_node else {"_system_config": quick_to_notice}
                patch.setenv("MAKE_BELIEVE_GPU", model)
                nodes.add_node(num_gpus=gpus, resources=dict(resources), include_dashboard=False, **options)
            yield nodes
        finally:
            pytest.importorskip("ray").shutdown()
            nodes.shutdown()
            shutil.rmtree(folder, ignore_errors=True)


def here():
    import ray

    return ray.get_runtime_context().get_node_id()


class MakeBelieveRunner:
    """Its toolchain is its node and process, which shows where each search ran."""

    def __init__(self, target, threads):
        self.model = os.environ["MAKE_BELIEVE_GPU"]

    def describe(self):
        return replace(H100, name=self.model), f"{here()} {os.getpid()}"

    def open(self, key, job, values):
        return Floor(1.0, 1024, 0.0)

    def measure(self, key, build, best_us=None):
        time_us = MODELS[self.model] * (1 + zlib.crc32(build.binary.image) % 100 / 100)
        return Measurement(Status.OK, time_us, build.error)

    def playoff(self, key, builds):
        return [self.measure(key, build) for build in builds]

    def close(self, key):
        pass


def signed_build(*arguments):
    """The node's id travels to the database in place of an error."""
    build = builder.build(*arguments)
    return replace(build, error=build.error or here())


def test_every_node_compiles_every_gpu_times_and_device_models_are_kept_apart(nodes):
    pytest.importorskip("cuda.bindings.nvrtc")
    problems, running, counts = [softmax(rows, target="cuda") for rows in (64, 128)], {}, []

    def watch(outcome):
        running[outcome.problem, outcome.device] = outcome.state is State.SEARCHING
        counts.append(sum(running.values()))

    settings = Settings(trials=3, ray_address=nodes.address)
    outcomes = Session(settings, watch, MakeBelieveRunner, build=signed_build).tune(problems)
    assert [outcome.trials for outcome in outcomes] == [3] * 4
    assert max(counts) == 4
    store, catalog, compilers = Store(None), Catalog(None), set()
    for outcome in outcomes:
        record, least = outcome.problem.on(outcome.device), MODELS[outcome.device.name]
        timed = [trial for trial in store.trials(record, VERSION) if trial.time_us]
        assert all(least <= trial.time_us < 2 * least for trial in timed)
        assert store.best(record).time_us == min(trial.time_us for trial in timed)
        compilers |= {trial.error for trial in timed}
    timers = {run.toolchain for result in catalog.results(Selection()) for run in catalog.searches(result.shape_id)}
    assert len(compilers) == len(timers) == len(NODES)


def test_a_search_moves_on_from_a_node_that_dies_and_blames_no_candidate(nodes, tmp_path):
    victim, signal = next(iter(nodes.worker_nodes)), tmp_path / "now"
    victim_id = victim.node_id

    class Doomed(Runner):
        def playoff(self, key, builds):
            if here() == victim_id:
                signal.touch()
                time.sleep(600)
            return super().playoff(key, builds)

    def keep_watch():
        while not is_over.wait(0.1):
            if signal.exists():
                return nodes.remove_node(victim, allow_graceful=False)

    is_over, watcher = threading.Event(), threading.Thread(target=keep_watch)
    watcher.start()
    try:
        settings = Settings(target="cpu", trials=2, ray_address=nodes.address)
        outcomes = Session(settings, runner=Doomed).tune([softmax(rows) for rows in (16, 32, 64)])
    finally:
        is_over.set()
        watcher.join()
    assert [(outcome.error, outcome.faults) for outcome in outcomes] == [(None, ())] * 3
    records = [outcome.problem.on(outcome.device) for outcome in outcomes]
    assert all(Store(None).best(record) for record in records)
    assert sorted(len(Store(None).searches(record)) for record in records) == [1, 1, 2]


@pytest.mark.parametrize("address", ["auto", "ray://127.0.0.1:1", "user:secret@127.0.0.1:1"])
def test_only_a_host_and_port_is_an_address(address):
    with pytest.raises(TuningError, match="HOST:PORT") as raised:
        cluster.connect(address)
    assert "secret" not in str(raised.value)
