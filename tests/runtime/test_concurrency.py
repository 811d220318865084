"""Calls from several threads, and after `fork`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import autofuse as af
from tests.runtime.functions import assert_close, layer_norm, normal, run_python


def test_threads_race_through_cold_and_warm_calls():
    function, weight = af.jit(layer_norm), normal(48)

    def work(seed):
        for turn in range(40):
            x, eps = normal(10 + (seed + turn) % 5, 48, seed=seed), 1.0 + seed
            assert_close(function(x, weight, weight, eps), layer_norm(x, weight, weight, eps))

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(work, range(4)))) == 4


def test_a_forked_child_runs_warm_and_new_kernels_on_several_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    printed = run_python("""
        import os, signal, autofuse as af
        from tests.runtime.functions import assert_close, normal, softmax

        function, x = af.jit(softmax), normal(64, 40)
        schedule = function.schedule(x)
        schedule.bind("i", "grid")
        schedule.store()
        function(x)
        if not (child := os.fork()):
            signal.alarm(60)
            for rows in (x, x[:50]):
                assert_close(function(rows), softmax(rows))
            print(function.lookup(x[:50]).origin, flush=True)
            os._exit(0)
        print(os.waitpid(child, 0)[1])
        assert_close(function(x), softmax(x))
    """)
    assert printed.split() == ["nearest", "0"]


def test_a_child_forked_after_only_pytorch_has_used_openmp(monkeypatch):
    """As a DataLoader's workers are."""
    pytest.importorskip("torch")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    printed = run_python("""
        import os, signal, torch, autofuse as af
        from tests.runtime.functions import normal, softmax

        x = normal(64, 40)
        schedule = af.jit(softmax).schedule(x)
        schedule.bind("i", "grid")
        function = schedule.compile()
        torch.ones(1_000_000).exp()
        if not (child := os.fork()):
            signal.alarm(10)
            function(x)
            os._exit(0)
        print(os.waitpid(child, 0)[1])
    """)
    assert printed == "0\n"
