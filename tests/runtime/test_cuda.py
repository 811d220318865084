"""Calls on a GPU: CuPy, PyTorch and other arrays, streams, threads, devices and graph capture."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autofuse as af
from autofuse.runtime.errors import ArgumentError
from tests.runtime.functions import Foreign, assert_close, axpy, layer_norm, normal, softmax, take

pytestmark = pytest.mark.gpu
PAUSE_CYCLES = 400_000_000  # a fifth of a second


class WithCuPy:
    def __init__(self):
        self.module = cupy = pytest.importorskip("cupy")
        self.put, self.get, self.device = cupy.asarray, cupy.asnumpy, cupy.cuda.Device
        self.synchronize, self.device_count = cupy.cuda.runtime.deviceSynchronize, cupy.cuda.runtime.getDeviceCount()
        self._pause = cupy.RawKernel(
            f'extern "C" __global__ void f() {{ for (long long t = clock64(); clock64() - t < {PAUSE_CYCLES};); }}', "f"
        )

    def new_stream(self):
        return self.module.cuda.Stream(non_blocking=True)

    def pause(self):
        self._pause((1,), (1,), ())

    def is_busy(self):
        return not self.module.cuda.get_current_stream().done

    def capture(self, work):
        with self.new_stream() as stream:
            stream.begin_capture()
            result = work()
            return result, stream.end_capture().launch


class WithPyTorch:
    def __init__(self):
        self.module = torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA build of PyTorch")
        self.device, self.device_count = torch.cuda.device, torch.cuda.device_count()
        self.synchronize = torch.cuda.synchronize

    def put(self, array):
        return self.module.from_numpy(array).cuda()

    def get(self, tensor):
        return tensor.cpu().numpy()

    def new_stream(self):
        return self.module.cuda.stream(self.module.cuda.Stream())

    def pause(self):
        self.module.cuda._sleep(PAUSE_CYCLES)

    def is_busy(self):
        return not self.module.cuda.current_stream().query()

    def capture(self, work):
        graph = self.module.cuda.CUDAGraph()
        with self.module.cuda.graph(graph):
            result = work()
        return result, graph.replay


@pytest.fixture(params=[WithCuPy, WithPyTorch], ids=["cupy", "torch"])
def gpu(request):
    library = request.param()
    yield library
    library.synchronize()


def test_layouts_in_and_out(gpu):
    function, x = af.jit(softmax), normal(24, 40)
    on_gpu = gpu.put(x)
    for view in [lambda a: a, lambda a: a.T, lambda a: a[1:, 1:], lambda a: a[::2, ::3], lambda a: a[:0]]:
        for _ in range(3):
            result = function(view(on_gpu))
            assert type(result) is type(on_gpu)
            assert_close(gpu.get(result), softmax(view(x)))
    transposed = function(on_gpu.T).T
    assert transposed.flags.c_contiguous if isinstance(gpu, WithCuPy) else transposed.is_contiguous()


def test_scalars_constants_and_updates(gpu):
    @af.jit
    def step(x, rate):
        x -= rate * np.array([1, 2, 4], np.float32)
        return x.sum()

    x = gpu.put(np.zeros((2, 3), np.float32))
    assert [float(step(x, rate)) for rate in (1.0, 0.5)] == [-14, -21]
    assert gpu.get(x).tolist() == [[-1.5, -3, -6]] * 2


def test_arrays_on_two_devices_are_refused(gpu):
    with pytest.raises(ArgumentError, match="GPU 0 and the CPU"):
        af.jit(axpy)(gpu.put(normal(3)), normal(3))


def test_a_call_queues_on_the_current_stream_and_does_not_wait(gpu):
    function, x = af.jit(axpy), gpu.put(np.zeros(64, np.float32))
    function(x, x)
    x += 1
    gpu.synchronize()
    with gpu.new_stream():
        function(x, x)  # so that the stream's memory pool need not ask the driver
        gpu.pause()
        x += 1
        result = function(x, x)
        assert gpu.is_busy()
        assert gpu.get(result).tolist() == [6] * 64


def test_threads_on_their_own_streams(gpu):
    function, weight = af.jit(layer_norm), normal(48)
    on_gpu = gpu.put(weight)
    gpu.synchronize()

    def work(seed):
        with gpu.new_stream():
            x = normal(10 + seed, 48)
            rows = gpu.put(x)
            results = [function(rows, on_gpu, on_gpu, 1.0 + turn) for turn in range(100)]
            for turn, result in enumerate(results):
                assert_close(gpu.get(result), layer_norm(x, weight, weight, 1.0 + turn))

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(work, range(4)))) == 4


def test_a_new_thread_s_first_cuda_call(gpu):
    function, x = af.jit(softmax), normal(3, 8)
    on_gpu = gpu.put(x)
    function(on_gpu)
    with ThreadPoolExecutor(1) as pool:
        assert_close(gpu.get(pool.submit(function, on_gpu).result()), softmax(x))


def test_a_call_runs_where_its_arrays_are(gpu):
    if gpu.device_count < 2:
        pytest.skip("needs two GPUs")
    x = normal(3, 8)
    with gpu.device(1):
        on_second = gpu.put(x)
    result = af.jit(softmax)(on_second)
    assert result.device == on_second.device
    assert_close(gpu.get(result), softmax(x))


@pytest.mark.parametrize("is_warm", [False, True])
def test_graph_capture(gpu, is_warm):
    def centred(x, rows):
        picked = x[rows] * np.array([1, 2, 3, 4 + is_warm], np.float32)
        return picked - picked.mean(axis=0)

    function, rows = af.jit(centred), np.arange(200_000) % 1000
    x, on_gpu = gpu.put(normal(1000, 4)), gpu.put(rows)
    assert len(function.lookup(x, on_gpu).code.program.kernels) > 1  # so it needs scratch memory
    if is_warm:
        function(x, on_gpu)
    gpu.synchronize()
    result, replay = gpu.capture(lambda: function(x, on_gpu))
    for seed in (1, 2):
        x[...] = gpu.put(normal(1000, 4, seed=seed))
        replay()
        want = centred(normal(1000, 4, seed=seed).astype(np.float64), rows)
        np.testing.assert_allclose(gpu.get(result), want, atol=1e-5)


def test_an_out_of_range_gather_raises_at_the_first_call_after_its_kernel(gpu):
    function, table = af.jit(take), normal(5, 4)
    on_gpu, good, bad = gpu.put(table), gpu.put(np.array([4, -5])), gpu.put(np.array([0, 2**40]))
    function(on_gpu, good)
    gpu.pause()
    function(on_gpu, bad)
    function(on_gpu, good)
    assert gpu.is_busy()
    gpu.synchronize()
    with pytest.raises(IndexError, match="take"):
        function(on_gpu, good)
    assert_close(gpu.get(function(on_gpu, good)), table[[4, -5]])


def test_other_dlpack_arrays(gpu):
    class Wrapped(Foreign):
        library = gpu.module

    x = normal(3, 8)
    assert_close(gpu.get(af.jit(softmax)(Wrapped(gpu.put(x))).array), softmax(x))


def test_a_hand_schedule_with_a_cluster_is_stored_and_found(gpu):
    function, x = af.jit(softmax), normal(3, 4096)
    on_gpu = gpu.put(x)
    schedule = function.schedule(on_gpu)
    blocks, threads = schedule.split("j", 1024)
    schedule.bind("i", "grid")
    schedule.bind(threads, "thread")
    with contextlib.nullcontext() if schedule.device.max_cluster > 1 else pytest.raises(af.ScheduleError):
        schedule.bind(blocks, "cluster")
    assert_close(gpu.get(schedule.compile()(on_gpu)), softmax(x))
    schedule.store()
    assert function.lookup(on_gpu).origin == "exact"
    assert_close(gpu.get(function(on_gpu)), softmax(x))


def test_cupy_bfloat16_and_negative_strides():
    import cupy

    x = np.arange(12).astype("bfloat16")
    on_gpu = cupy.asarray(x)
    assert af.jit(axpy)(on_gpu[::-1], on_gpu).get().tolist() == list(range(22, 10, -1))


def test_gradients_on_the_gpu():
    torch = WithPyTorch().module
    x = torch.randn(3, 4, dtype=torch.float64, device="cuda", requires_grad=True)
    assert torch.autograd.gradcheck(af.jit(lambda x: softmax(x[::-1]) * np.arange(4.0) ** 2), (x,), nondet_tol=1e-12)
