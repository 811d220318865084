"""Workloads of the suite's kinds that the scheduling rules were not written for.

They bring other dtypes, odd extents, other layouts, gathers, dependent reductions and backward passes.
"""

from dataclasses import replace

from benchmarks.suite.cases import BF16, F16, F32, NHWC, POSITIVE, times
from benchmarks.suite.spec import Case, Input
from benchmarks.unseen import array_fns


def case(name, batch, small, inputs):
    return Case(name, getattr(array_fns, name), inputs, batch, small)


def statistics(*shape):
    """A normalization's saved mean and reciprocal standard deviation."""
    return [Input(shape, F32), Input(shape, F32, between=POSITIVE)]


# fmt: off
LARGE = [
    case("interleaved_glu", 16384, (5, 86), lambda b, n=5762: [Input((b, n), F16)]),
    case("softmax_backward", 16384, (7,),
         lambda b: [Input((b, 2049), BF16), Input((b, 2049), BF16, between=(0, 1e-3))]),
    case("padded_softmax", 128, (2, 2),
         lambda b, h=12: [Input((b, h, 197, 197), F16), Input((b,), "int32", between=(1, 198))]),
    case("embedding_norm", 64, (3, 5, 11), lambda b, t=512, v=256: [
        Input((b, t), "int64", between=(0, v * b)), Input((v * b, 1024), BF16), Input((t, 1024), BF16),
        Input((1024,), BF16)]),
    case("batch_norm_backward", 128, (3, 6),
         lambda b, c=160: [*times(2, b, c, 28, 28, dtype=F32), Input((c,), F32), *statistics(c)]),
    case("group_norm_backward", 64, (2, 64, 6),
         lambda b, c=640, s=32: [*times(2, b, c, s, s, dtype=BF16), Input((c,), BF16), *statistics(b, 32)]),
    case("kl_divergence", 2048, (3, 4001), lambda b, n=32003: times(2, b, n, dtype=BF16)),
    case("column_moments", 800_000, (700,), lambda b: [Input((b, 37), "float64")]),
    case("dequantize_transposed", 11008, (40, 256),
         lambda b, n=4096: [Input((b, n), "int8", between=(-127, 128)), Input((b, n // 64), F16, between=POSITIVE)]),
    case("rms_norm_quantize", 16384, (6,), lambda b: [Input((b, 3584), BF16), Input((3584,), BF16)]),
    case("relu_max_pool", 128, (2, 10), lambda b, s=112: [Input((b, 64, s, s), F16, NHWC)]),
    case("pixel_shuffle", 64, (2, 9, 15), lambda b, h=135, w=240: [Input((b, 12, h, w), F32)]),
    case("cosine_similarity", 100_000, (150,), lambda b: [Input((b, 300), F32, (1, 0))] * 2),
    case("silu_backward_with_bias", 8192, (50, 344),
         lambda b, n=5504: [*times(2, b, n, dtype=BF16), Input((n,), BF16)]),
    case("modulated_norm", 64, (2, 5), lambda b, t=1000: [Input((b, t, 1152), F16), *times(2, b, 1152, dtype=F16)]),
    case("sobel", 64, (2, 19, 67), lambda b, h=721, w=1283: [Input((b, h, w), "uint8", between=(0, 256))]),
    case("route_to_expert", 1_000_000, (300,), lambda b: [Input((b, 60), F32)]),
]
# fmt: on
SMALL = [replace(large, name=f"{large.name}_small", batch=large.batch // 64) for large in LARGE]
