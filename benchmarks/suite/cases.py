"""The 32 benchmark cases: language models, vision, and scientific arrays."""

from collections.abc import Callable
from typing import Any

from benchmarks.suite import array_fns
from benchmarks.suite.spec import Case, Input

BF16, F16, F32 = "bfloat16", "float16", "float32"
NHWC = (0, 2, 3, 1)
HEADS_INSIDE = (0, 2, 1, 3)  # [batch, heads, tokens, dim] stored as [batch, tokens, heads, dim]
POSITIVE = (0.5, 1.5)


def case(name: str, batch: int, small: tuple[int, ...], inputs: Callable[..., Any], fn: str | None = None) -> Case:
    return Case(name, getattr(array_fns, fn or name), inputs, batch, small)


def times(count: int, *shape: int, dtype: str) -> list[Input]:
    return [Input(shape, dtype)] * count


def row_scale(rows: int) -> Input:
    return Input((rows, 1), F32, between=POSITIVE)


def heads(b: int, h: int, t: int) -> Input:
    return Input((b, h, t, 128), BF16, HEADS_INSIDE)


# fmt: off
CASES = [
    case("swiglu", 8192, (5, 448), lambda b, n=28672: [Input((b, n), BF16)]),
    case("bias_gelu", 16384, (7, 384), lambda b, n=3072: [Input((b, n), BF16), Input((n,), BF16)]),
    case("rope", 8, (2, 4, 6), lambda b, h=32, t=2048: [heads(b, h, t), *times(2, t, 128, dtype=F32)]),
    case("qk_norm_rope", 8, (2, 4, 6),
         lambda b, h=32, t=2048: [heads(b, h, t), Input((128,), BF16), *times(2, t, 128, dtype=F32)]),
    case("add_rms_norm", 16384, (9, 640), lambda b, n=5120: [*times(2, b, n, dtype=BF16), Input((n,), BF16)]),
    case("add_rms_norm_decode", 16, (2,),
         lambda b, n=8192: [*times(2, b, n, dtype=BF16), Input((n,), BF16)], "add_rms_norm"),
    case("layer_norm", 32768, (11,), lambda b: [Input((b, 768), BF16), *times(2, 768, dtype=BF16)]),
    case("layer_norm_backward", 16384, (70, 256),
         lambda b, n=4096: [*times(2, b, n, dtype=BF16), Input((n,), BF16), Input((b, 1), F32), row_scale(b)]),
    case("rms_norm_backward", 8192, (48, 320),
         lambda b, n=2560: [*times(2, b, n, dtype=BF16), Input((n,), BF16), row_scale(b)]),
    case("causal_softmax", 8, (2, 2, 64), lambda b, h=16, t=1024: [Input((b, h, t, t), BF16)]),
    case("softmax_long_rows", 1024, (2,), lambda b: [Input((b, 131072), F32)], "softmax"),
    case("softmax_few_rows", 8, (1,), lambda b: [Input((b, 151936), F32)], "softmax"),
    case("log_softmax_odd_rows", 4096, (3,), lambda b: [Input((b, 50257), BF16)], "log_softmax"),
    case("cross_entropy_with_grad", 2048, (3, 16032),
         lambda b, n=128256: [Input((b, n), BF16), Input((b,), "int64", between=(0, n - 1))]),
    case("adam", 8192, (5, 512),
         lambda b, n=4096: [*times(3, b, n, dtype=F32), Input((b, n), F32, between=POSITIVE)]),
    case("group_quantize", 16384, (5, 896), lambda b, n=7168: [Input((b, n), BF16)]),
    case("batch_norm_relu", 64, (4, 32, 20),
         lambda b, c=256, s=56: [Input((b, c, s, s), F16, NHWC), *times(2, c, dtype=F32)]),
    case("batch_norm_relu_small", 64, (3, 64, 7),
         lambda b, c=512, s=14: [Input((b, c, s, s), F16, NHWC), *times(2, c, dtype=F32)], "batch_norm_relu"),
    case("group_norm_silu", 8, (2, 8), lambda b, s=64: [Input((b, 320, s, s), F16, NHWC), *times(2, 320, dtype=F16)]),
    case("instance_norm", 8, (2, 3, 64), lambda b, c=64, s=256: [Input((b, c, s, s), F32)]),
    case("channel_norm", 64, (2, 12), lambda b, s=56: [Input((b, 96, s, s), BF16), *times(2, 96, dtype=BF16)]),
    case("image_to_planes", 64, (2, 32),
         lambda b, s=512: [Input((b, s, s, 3), "uint8", between=(0, 256)), *[Input((3,), F32, between=POSITIVE)] * 2]),
    case("transpose_add", 8192, (72, 192), lambda b, n=8192: [Input((b, n), F16), Input((n, b), F16)]),
    case("blur", 8192, (40, 256), lambda b, n=8192: [Input((b, n), F32)]),
    case("heat_step", 384, (10, 24), lambda b, n=384: [Input((b, n, n), F32)]),
    case("standardize_columns", 500_000, (1000,), lambda b: [Input((b, 100), F32)]),
    case("softmax_columns", 4096, (256, 96), lambda b, n=8192: [Input((b, n), F32)]),
    case("error_norms", 8192, (24,), lambda b: times(2, b, 4096, dtype=F32)),
    case("nearest_centroid", 1_000_000, (1000,), lambda b: [Input((b, 8), F32), Input((32, 8), F32)]),
    case("concat_features", 262_144, (40,), lambda b: [Input((b, width), F16) for width in (13, 128, 211)]),
    case("unit_vectors", 16_000_000, (2000,), lambda b: [Input((b, 3), F32)]),
    case("softmax_short_rows", 1_000_000, (1000,), lambda b: [Input((b, 21), F16)], "softmax"),
]
# fmt: on
