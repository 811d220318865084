"""The emulator runs correct CUDA and reports each kind of mistake, shown on hand-written kernels."""

import numpy as np
import pytest

from tests.emulator.build import EmulationError, build
from tests.emulator.launch import Launch, launch
from tests.programs import Pointer, Use

pytestmark = pytest.mark.emulator

# `bug` switches on one mistake, so that a single build serves every test.
SOURCE = """
struct __align__(16) Four { float x, y, z, w; };

extern "C" __global__ void row_sums(const float* in, float* out, long long bug) {
    float* partial = (float*)machine::shared_memory();
    const unsigned t = threadIdx.x, mask = t < 32 ? ~0u : 0xffu;
    for (int row = 2 * blockIdx.x; row < 2 * blockIdx.x + 2; ++row) {
        const Four v = *(const Four*)(in + row * 160 + 4 * t + (bug == 1) + 4 * (bug == 2));
        float sum = v.x + v.y + v.z + v.w;
        for (int d = t < 32 || bug == 3 ? 16 : 4; d; d /= 2) sum += __shfl_xor_sync(mask, sum, d);
        if (t % 32 == 0) partial[t / 32 + (bug == 4)] = sum;
        if (bug != 5 && (bug != 6 || t < 32)) __syncthreads();
        if (t == 0 && (bug != 7 || row)) out[bug == 8 ? 0 : row] = partial[0] + partial[1];
        if (bug != 9) __syncthreads();
    }
    if (bug == 10) *(float*)in = 0;
    float registers[2];
    registers[2 * (bug == 11)] = 0;
    if (bug == 12 && t % 2) machine::shuffle(mask, 0, 0, __LINE__);
    if (bug == 12) __syncthreads();
}

extern "C" __global__ void rotate(const float* in, float* out, long long bug) {
    float* box = (float*)machine::shared_memory();
    const unsigned t = threadIdx.x;
    machine::cluster_arrive(false);
    if (bug != 20) machine::cluster_wait(__LINE__);
    ((float*)machine::in_block(box, (machine::cluster_rank() + 1) % 4))[t] = in[blockIdx.x * 8 + t];
    if (bug == 21) { out[blockIdx.x * 8 + t] = 0; return; }
    machine::cluster_arrive(bug != 22);
    if (bug != 23) machine::cluster_wait(__LINE__);
    out[blockIdx.x * 8 + t] = box[t + 8 * (bug == 24)];
}

extern "C" __global__ void mail(const float* in, float* out, long long bug) {
    unsigned char* mailboxes = machine::shared_memory();
    const unsigned t = threadIdx.x, rank = machine::cluster_rank();
    if (t == 0) machine::open_mailbox(mailboxes, __LINE__), machine::open_mailbox(mailboxes + 8, __LINE__);
    machine::cluster_arrive(false);
    if (bug != 30) machine::cluster_wait(__LINE__);
    float total = 0;
    for (int row = 0; row < 8; ++row) {
        const int side = bug == 31 ? 0 : row % 2;
        float* parts = (float*)(mailboxes + 16) + 4 * (bug == 32 ? 0 : side);
        if (bug != 33) __syncthreads();
        const unsigned word = __float_as_uint(in[blockIdx.x * 8 + row]);
        if (t < 4) machine::send_word(parts + rank, t, mailboxes + 8 * side, word, __LINE__);
        if (bug == 34) total += parts[0];
        const int phase = bug == 35 ? 0 : bug == 31 ? row % 2 : row / 2 % 2;
        if (bug != 36 || row < 7) machine::receive(mailboxes + 8 * side, 16 + 4 * (bug == 37), phase, __LINE__);
        if (row == t && bug != 36) total = parts[0] + parts[1] + parts[2] + parts[3];
    }
    out[blockIdx.x * 8 + t] = total;
}
"""
ROW_SUMS = [Launch(3, 40, shared_bytes=8)]
ROTATE = [Launch(0, 40), Launch(8, 8, cluster=4, shared_bytes=64)]
MAIL = [Launch(0, 40), *[Launch(blocks, 8, cluster=4, shared_bytes=48) for blocks in (0, 8)]]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    executable = build(SOURCE, ["row_sums", "rotate", "mail"], tmp_path_factory.mktemp("emulator"))

    def run(launches, bug=0):
        shape, size = ((6, 160), 6) if launches is ROW_SUMS else ((2, 4, 8), 64)
        x, out = np.arange(np.prod(shape), dtype=np.float32).reshape(shape), np.empty(size, np.float32)
        launch(executable, SOURCE, launches, [Pointer(x, Use.READ_ONLY), Pointer(out, Use.OUTPUT), bug])
        return x, out

    return run


def test_shuffles_and_barriers_in_a_block_with_a_partial_warp(run):
    x, out = run(ROW_SUMS)
    np.testing.assert_array_equal(out, x.sum(axis=1))


def test_blocks_of_a_cluster_write_to_each_other(run):
    x, out = run(ROTATE)
    np.testing.assert_array_equal(out, np.roll(x, 1, axis=1).ravel())


def test_blocks_exchange_through_two_mailboxes_in_turn(run):
    x, out = run(MAIL)
    np.testing.assert_array_equal(out, np.broadcast_to(x.sum(axis=1, keepdims=True), x.shape).ravel())


@pytest.mark.parametrize(
    ("launches", "bug", "report"),
    [
        (ROW_SUMS, 1, "misaligned address"),
        (ROW_SUMS, 2, "out of bounds: read of 16 bytes at byte 3840 of input"),
        (ROW_SUMS, 3, "depends on thread order or on unwritten memory"),
        (ROW_SUMS, 4, "out of bounds: write of 4 bytes at byte 8 of shared memory"),
        (ROW_SUMS, 5, "data race on byte 4 of shared memory"),
        (ROW_SUMS, 6, "divergent block barrier"),
        (ROW_SUMS, 7, "byte 0 of output .* was never written"),
        (ROW_SUMS, 8, "data race on byte 0 of output"),
        (ROW_SUMS, 9, r"data race .* this thread writes it, and block 0, thread 0 read it"),
        (ROW_SUMS, 10, "read-only"),
        (ROW_SUMS, 11, "index 2 out of bounds"),
        (ROW_SUMS, 12, "divergent"),
        (ROTATE, 20, "before that block is known to have started"),
        (ROTATE, 21, "may exit while another block still uses its shared memory"),
        (ROTATE, 22, "data race"),
        (ROTATE, 23, "data race"),
        (ROTATE, 24, "depends on thread order or on unwritten memory"),
        (MAIL, 30, "before it is known to be open"),
        (MAIL, 31, "during another use"),
        (MAIL, 32, "data race"),
        (MAIL, 33, "during another use"),
        (MAIL, 34, "data race"),
        (MAIL, 35, "waits for phase 0"),
        (MAIL, 36, "may exit while words are on their way"),
        (MAIL, 37, "divergent mailbox"),
    ],
    ids=lambda value: "" if isinstance(value, list) else str(value),
)
def test_mistakes_are_reported(run, launches, bug, report):
    with pytest.raises(EmulationError, match=report):
        run(launches, bug)


def test_a_report_quotes_both_lines_of_a_race(run):
    with pytest.raises(EmulationError) as caught:
        run(ROW_SUMS, 9)
    assert "= sum;" in str(caught.value)
    assert "partial[0] + partial[1]" in str(caught.value)
